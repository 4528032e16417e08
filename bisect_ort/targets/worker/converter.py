"""The backend for ONNX Runtime's converters. It runs in the tool's own interpreter, which has onnx."""

from __future__ import annotations

import os
from typing import Any

from .files import Files


class Backend:
    def __init__(self, folder: str) -> None:
        self.files = Files(os.path.abspath(folder))
        # Where its shape inference fails, ONNX Runtime saves the model into the working folder.
        os.chdir(folder)

    def convert(self, lines: str, feeds: list[dict[str, Any]]) -> None:
        """The lines are the very ones that the user gets."""
        read = ({name: self.files.read(value) for name, value in feed.items() if value is not None} for feed in feeds)
        exec(lines, {"feeds": read})
