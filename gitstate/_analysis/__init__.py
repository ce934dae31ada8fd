"""Questions about recorded runs: blame, bisect and compare."""
