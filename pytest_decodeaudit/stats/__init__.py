"""Confidence bounds, importance weights and sequential tests, as functions of arrays."""
