"""Find evidence in the store, and have a model record what is missing."""
