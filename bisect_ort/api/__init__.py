"""The calls that the command line makes, and that `bisect_ort` exports."""
