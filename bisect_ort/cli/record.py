"""`bisect-ort record`."""

from pathlib import Path
from typing import Annotated

import typer

from bisect_ort.report.commands import command_line


def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="As in: -- python infer.py cat.jpg")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")] = Path("bisect-recording"),
    max_runs: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Runs to keep of each InferenceSession (default: 20, or 256 steps of a loop)."
        ),
    ] = None,
) -> None:
    """Run your own Python script unchanged, and save the model, settings and inputs that it gives the runtime."""
    from bisect_ort.cli.progress import say
    from bisect_ort.recording import left_out_of, read_recording, record_command
    from bisect_ort.recording.sessions import sessions_in
    from bisect_ort.report.words import count

    code = record_command(command, out, max_runs)
    if code:
        say(
            f"The script ended with {f'signal {-code}' if code < 0 else f'exit code {code}'}. What came before is kept."
        )
    folders = sessions_in(out)
    for folder in folders:
        session = read_recording(folder)
        say(f"Recorded {session.model.name} on {session.suspect.name}: {count(len(session.inputs), 'run')}.")
        if state := {name for each in session.carried for name in each.state}:
            say(f"  It runs in a loop, which feeds {len(state)} of its inputs from earlier outputs.")
        for note in session.notes:
            say(f"  {note}")
    for note in left_out_of(out):
        say(note)
    say(f"Next: {command_line(['bisect-ort', 'run', str(out)])}")
