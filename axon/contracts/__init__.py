"""What a tool or script declares about itself: its parameters, types and effect."""
