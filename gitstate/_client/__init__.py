"""The store's interface over the daemon's HTTP API."""
