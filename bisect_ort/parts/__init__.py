"""What a search can take from the reference: nodes of one model, or the regions that pair two."""
