"""Reads the Markdown files that authors write: their front matter, and the Jinja in a prompt."""
