"""Shrinking a finding and writing it as a repro."""

from bisect_ort.repro.folder import write_archive
from bisect_ort.repro.issue import with_history

__all__ = ["with_history", "write_archive"]
