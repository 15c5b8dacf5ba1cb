"""Timings of opdef beside its peers. Run ``python -m benchmarks --help``."""
