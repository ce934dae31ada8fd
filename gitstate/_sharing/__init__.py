"""Moving runs between stores, and removing what should not be kept."""
