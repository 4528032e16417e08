"""The kinds of comparison, one folder each. `method/kind.py` says what one must do."""
