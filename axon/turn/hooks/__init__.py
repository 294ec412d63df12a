"""The hooks of `src/hooks.py`. A project without that file imports nothing from here."""
