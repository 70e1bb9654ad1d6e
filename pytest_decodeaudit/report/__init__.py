"""Checks, findings, the gate, and their renderings."""
