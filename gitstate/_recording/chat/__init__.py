"""The built-in model client: `ctx.llm` and `ctx.stream`."""
