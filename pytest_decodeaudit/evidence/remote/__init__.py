"""Samples of a server or an adapter, and the checks on how they were drawn."""
