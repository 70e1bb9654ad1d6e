"""DecodeShift's table, measured again on small models."""
