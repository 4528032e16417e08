"""What runs of the whole, untouched model show."""
