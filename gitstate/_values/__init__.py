"""Values, paths and merge rules. Pure: no I/O."""
