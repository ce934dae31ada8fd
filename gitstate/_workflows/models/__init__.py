"""Calling models from a step: the chat client, and recording for vendors' SDKs."""
