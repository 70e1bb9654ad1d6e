"""The sampler check: whether a server draws from the decoder that it was asked for."""
