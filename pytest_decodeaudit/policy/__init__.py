"""Finite environments, label mappings, exact evaluation and ranges."""
