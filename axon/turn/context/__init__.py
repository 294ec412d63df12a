"""What a model is given: the system prompt, the history and the tools."""
