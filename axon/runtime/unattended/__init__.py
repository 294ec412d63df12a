"""Carries runs on with nobody asking: after a decision, an expiry or the end of their process."""
