"""The gitstate command."""
