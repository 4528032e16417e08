"""One model against itself: a batch against its samples, and the sizes that constants have frozen."""
