"""The folder that a child gets on its PYTHONPATH. Anything put here could hide a module of the agent."""
