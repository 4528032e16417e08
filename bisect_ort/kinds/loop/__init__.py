"""One model whose outputs feed its next run."""
