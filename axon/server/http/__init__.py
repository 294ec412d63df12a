"""What every route shares: auth, responses and streams."""
