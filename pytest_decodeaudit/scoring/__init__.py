"""Detectors, and the scorer that puts samples to one."""
