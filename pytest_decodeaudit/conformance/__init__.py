"""The sampler check: do drawn tokens follow the decoder that was claimed for them?"""
