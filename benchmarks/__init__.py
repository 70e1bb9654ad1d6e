"""Benchmarks, and the replication of DecodeShift's table."""
