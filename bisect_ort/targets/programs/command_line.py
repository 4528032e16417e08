"""From `NAME@PROGRAM ARGS` to a target."""

import shlex
from collections.abc import Callable
from typing import get_args

from bisect_ort.errors import BisectError
from bisect_ort.targets.patience import Patience
from bisect_ort.targets.process import Worker
from bisect_ort.targets.programs.command import Command
from bisect_ort.targets.programs.dialect import Dialect
from bisect_ort.targets.programs.pplnn import Pplnn
from bisect_ort.targets.programs.runner import PRECISION, ProgramRunner
from bisect_ort.targets.programs.trtexec import Trtexec
from bisect_ort.targets.spec import TargetSpec, name_and_place, word_of
from bisect_ort.targets.target import Precision, Settings, Starting, Target
from bisect_ort.tensors.store import Store

DIALECTS: dict[str, type[Dialect]] = {dialect.name: dialect for dialect in (Command, Pplnn, Trtexec)}


def connect_program(
    spec: TargetSpec, side: str, store: Store, start: Callable[[], Worker], patience: Patience
) -> Starting:
    dialect = DIALECTS[word_of(spec)](store)
    if spec.level not in (None, "all") or spec.config or spec.session or spec.options.keys() - {PRECISION}:
        raise BisectError(
            f"{dialect.name} takes no level, config entry, session option or provider option. "
            f"Write its own flags after it, as in --{side} '{dialect.name}@PROGRAM FLAGS'."
        )
    if spec.options.get(PRECISION, "float32") not in get_args(Precision):
        raise BisectError(f"The option {PRECISION} is one of: {', '.join(get_args(Precision))}.")
    runner = ProgramRunner(dialect, _command(dialect, name_and_place(spec)[1], side), start, patience)

    def ready() -> Target:
        settings = Settings("all", {**spec.options, PRECISION: spec.precision} if spec.precision else spec.options)
        runner.try_out(settings)
        return Target(runner, settings)

    return Starting(ready, runner.close)


def _command(dialect: Dialect, line: str, side: str) -> list[str]:
    """Quotes hold a word together. A backslash is itself, as Windows paths need."""
    reader = shlex.shlex(line, posix=True)
    reader.whitespace_split, reader.escape, reader.commenters = True, "", ""
    try:
        words = list(reader)
    except ValueError:
        raise BisectError(f"A quote in --{side} {dialect.name}@{line} is not closed. Close it.") from None
    if not words or words[0].startswith("-"):
        if isinstance(dialect, Command):
            raise BisectError(f"Name the program too, as in --{side} 'command@python adapter.py'.")
        words.insert(0, dialect.name)
    if reserved := [flag for word in words if (flag := word.partition("=")[0]) in dialect.reserved]:
        raise BisectError(
            f"Leave {', '.join(reserved)} out of --{side}: bisect-ort gives {dialect.name} each model that it tries, "
            "with its inputs, and none may end up in a file of yours. Name yours as MODEL, with --input and --shape."
        )
    return words
