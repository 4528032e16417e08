"""Shrinking a finding and writing it as a repro."""
