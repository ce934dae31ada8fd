"""Git objects and refs on disk, written durably. Knows nothing of states or steps."""
