"""The steps from the first run to the verdict, which all kinds of search share. Start at `examine.py`."""
