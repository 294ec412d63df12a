"""Replays: real past runs, run again on the present prompts and model, with their calls answered from the log."""
