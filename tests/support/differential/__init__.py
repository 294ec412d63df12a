"""The parts of the differential test: a generator of scripts, what they call, and a process that runs them."""
