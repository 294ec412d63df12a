"""Evals: running cases or past runs with no real effect, and scoring what comes out."""
