"""A model against a rewritten one, by the regions that pair them."""
