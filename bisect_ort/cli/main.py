"""The commands, and what becomes of an error."""

import atexit
import contextlib
import errno
import gc
import os
import signal
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from bisect_ort.censor import without_paths
from bisect_ort.cli.demo import demo
from bisect_ort.cli.doctor import doctor
from bisect_ort.cli.envs import envs
from bisect_ort.cli.exit_codes import BAD_INPUT, INCONCLUSIVE, INTERRUPTED
from bisect_ort.cli.record import record
from bisect_ort.cli.report import report
from bisect_ort.cli.run import run, trace
from bisect_ort.cli.speed import speed
from bisect_ort.cli.versions import versions
from bisect_ort.errors import BisectError, refusing_bad_paths


class _Command(TyperCommand):
    def get_params(self, context: Any) -> Any:
        return _without_types(super().get_params(context))


def _without_types(parameters: Any) -> Any:
    """Some releases of typer show `<bool>` beside a flag that takes no value, their own `--help` included."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Commands(TyperGroup):
    def get_params(self, context: Any) -> Any:
        return _without_types(super().get_params(context))

    def invoke(self, context: Any) -> Any:
        """typer would exit 1 for any of these, and 1 means that a fault was found."""
        try:
            with refusing_bad_paths():
                return super().invoke(context)
        except BisectError as error:
            raise _refusal(str(error)) from None
        except MemoryError:
            raise _refusal("bisect-ort ran out of memory. Lower --max-memory, or use a smaller input.") from None
        except KeyboardInterrupt:
            _tell("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None
        except BrokenPipeError:
            _drop_stdout()
            raise typer.Exit(INCONCLUSIVE) from None
        except Exception as error:
            if isinstance(error, typer.Exit | typer.Abort) or hasattr(error, "exit_code"):
                raise
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                _drop_stdout()
                raise _refusal(f"Can't write {error.filename or 'the output'}: {error.strerror}. Free some.") from None
            typer.echo(_private_traceback(error) if "--private" in sys.argv else traceback.format_exc(), err=True)
            typer.echo("This is a bug in bisect-ort. Please report it with the lines above.", err=True)
            raise typer.Exit(BAD_INPUT if context.invoked_subcommand == "trace" else INCONCLUSIVE) from None


def _private_traceback(error: Exception) -> str:
    """The message of an error that nobody foresaw may hold anything."""
    return without_paths("".join(traceback.format_tb(error.__traceback__))) + type(error).__name__


def _refusal(message: str) -> typer.Exit:
    lines = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in message.splitlines())
    _tell("Error: " + "\n".join(lines))
    return typer.Exit(BAD_INPUT)


def _tell(text: str) -> None:
    """A closed pipe must not change the exit code."""
    with contextlib.suppress(OSError):
        typer.echo(text, err=True)


def _drop_stdout() -> None:
    """Python would try once more to write what is left, and exit with a code of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


app = typer.Typer(cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (run, speed, trace, versions, demo, report, doctor, envs):
    app.command(cls=_Command)(command)
app.command(cls=_Command, context_settings={"allow_interspersed_args": False})(record)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"bisect-ort {version('bisect-ort')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find the node that makes an ONNX model wrong, fail or crash on one runtime, and prove it."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Looking for cycles among all that is imported, meanwhile and again at exit, slows a small diagnosis.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="bisect-ort")
