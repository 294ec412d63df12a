"""What the caller of a message to a busy thread sees: its acceptance, and the stream of the turn that it joins."""
