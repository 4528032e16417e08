"""Text from a model or a runtime, so that it stays text in Markdown."""

import re

from bisect_ort.censor import without_paths


def block(text: str, language: str = "") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text.strip(chr(10))}\n{fence}"


def span(text: str) -> str:
    fence, line = _fence(text, 1), " ".join(text.split())
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(ticks) + 1 for ticks in re.findall("`+", text))])


def cell(text: str) -> str:
    return text and span(without_paths(text)).replace("|", "\\|")


def escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#@]", r"\\\g<0>", " ".join(text.split()))
