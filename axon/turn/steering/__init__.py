"""A message to a busy thread: it waits in the inbox, and then joins the turn that is under way or gets its own.

Each such message is a run of its own, which is how it is cancelled, parked and carried on after a crash.
"""
