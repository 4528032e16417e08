"""A target as the user names it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from bisect_ort.errors import BisectError

Level: TypeAlias = Literal["disable", "basic", "extended", "all"]
# The finest first.
Precision: TypeAlias = Literal["float32", "tf32", "float16", "bfloat16"]


@dataclass(frozen=True)
class TargetSpec:
    """`name` is `PROVIDER[@WHERE]`. What is left out takes the default of its side."""

    name: str | None = None
    _: KW_ONLY
    level: Level | None = None
    python: str | Path | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    host: str | None = None
    precision: Precision | None = None
    session: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value, known in (("level", self.level, Level), ("precision", self.precision, Precision)):
            if value not in (None, *get_args(known)):
                raise BisectError(f"A target's {name} is one of {', '.join(get_args(known))}, and not {value!r}.")


def name_and_place(spec: TargetSpec) -> tuple[str, str]:
    """What stands before and after the @."""
    word, _, place = (spec.name or "").partition("@")
    return word.strip(), place.strip()


def word_of(spec: TargetSpec) -> str:
    """What stands before the @, in lower case."""
    return name_and_place(spec)[0].lower()


def overlaid(spec: TargetSpec, *others: TargetSpec) -> TargetSpec:
    """What a later one says wins."""
    for other in others:
        spec = replace(
            replace(spec, **{key: value for key, value in vars(other).items() if value}),
            options={**spec.options, **other.options},
            config={**spec.config, **other.config},
            session={**spec.session, **other.session},
        )
    return spec
