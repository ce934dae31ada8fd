"""The browser viewer, and the one-file report that is the same page over embedded data."""
