"""Speed, size and memory, as ratios to a peer measured in the same run. Each is `python -m benchmarks.NAME`."""
