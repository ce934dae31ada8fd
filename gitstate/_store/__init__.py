"""Stores, runs and snapshots."""
