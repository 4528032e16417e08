"""A diagnosis as JSON, terminal text and HTML. RunValues nothing."""
