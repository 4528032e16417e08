"""Pure search algorithms over a three-valued predicate."""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypeVar

Answer: TypeAlias = Literal["same", "gone", "other"]

T = TypeVar("T")
Ask: TypeAlias = Callable[[list[T]], Answer]
