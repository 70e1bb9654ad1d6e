"""Reweighting samples to other decoders: weights, support, ESS, bounds and detectors."""
