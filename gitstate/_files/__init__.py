"""An agent's working folder: taking snapshots of it, putting them back, and scratch copies of it."""
