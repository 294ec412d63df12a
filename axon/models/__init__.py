"""Models by name: their engines, prices, retries and fallbacks."""
