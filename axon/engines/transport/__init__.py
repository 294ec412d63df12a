"""HTTP and server-sent events, as engines use them."""
