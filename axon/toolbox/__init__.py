"""The tools that come with Axon, and those that wrap a program or an MCP server."""
