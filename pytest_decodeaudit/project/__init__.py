"""A user's project: its configuration, and the models, tasks and decoders that it declares."""
