"""A Git-backed state store for multi-step and multi-agent LLM workflows."""
