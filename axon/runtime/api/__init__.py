"""The functions of the `axon` handle."""
