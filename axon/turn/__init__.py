"""The turn loop: ask the model, run its calls, and repeat."""
