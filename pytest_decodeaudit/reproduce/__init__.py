"""Comparing a run with an accepted one, diagnosing the difference, and printing tables."""
