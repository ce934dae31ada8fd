"""Agents with a planted fault, for `benchmarks.why`."""
