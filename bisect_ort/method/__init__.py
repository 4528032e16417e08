"""The steps from the first run to the verdict. Start at `steps.py`."""
