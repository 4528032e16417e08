"""Running a model or a part of it on both sides, and comparing the results."""
