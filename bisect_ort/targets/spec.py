"""A target as the user names it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class TargetSpec:
    """`name` is `PROVIDER[@WHERE]`. What is left out takes the default of its side."""

    name: str | None = None
    level: Literal["disable", "basic", "extended", "all"] | None = None
    python: str | Path | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    host: str | None = None
