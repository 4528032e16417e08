"""The three answers of a probe. Only `same` ever moves a search on, so `other` can cost probes but never misleads."""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypeVar

Answer: TypeAlias = Literal["same", "gone", "other"]

T = TypeVar("T")
Ask: TypeAlias = Callable[[list[T]], Answer]
