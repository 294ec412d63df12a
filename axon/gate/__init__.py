"""The gate, which every tool call passes."""
