"""The gate's verdict on a run, and its renderings."""
