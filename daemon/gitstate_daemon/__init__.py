"""The gitstate daemon: HTTP API, event stream, MCP server and web viewer."""
