"""Places where a model runs. Knows nothing of the search."""
