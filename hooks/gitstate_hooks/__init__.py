"""Git hooks that guard the history of runs."""
