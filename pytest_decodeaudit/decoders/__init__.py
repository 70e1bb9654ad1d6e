"""What a decoder is: steps, ids, engine presets and the numpy reference."""
