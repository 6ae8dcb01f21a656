"""Ways in: the transports, and a small pure parser for each outside format."""
