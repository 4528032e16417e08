"""Releases of a runtime as cached environments."""
