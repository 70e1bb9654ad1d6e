"""Run a user's agent against a model, so that one draw is a whole episode."""
