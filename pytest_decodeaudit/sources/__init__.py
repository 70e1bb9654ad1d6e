"""Samples, and the sources that give them."""
