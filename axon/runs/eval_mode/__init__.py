"""Eval mode: what a tree that must change nothing real does in place of each effect."""
