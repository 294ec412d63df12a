"""Programs as typed tools."""
