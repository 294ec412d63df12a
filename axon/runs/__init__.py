"""The kernel: runs, their states, waits and streams."""
