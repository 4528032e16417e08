"""A model against what a converter makes of it, and the list of nodes to leave as they are."""
