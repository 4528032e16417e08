"""A diagnosis as JSON, terminal text and HTML. Runs nothing."""
