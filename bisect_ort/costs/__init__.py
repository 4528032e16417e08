"""Why a model costs more on one side: a sibling of the method for results, which starts in `examine.py`."""
