"""What a command prints: progress to stderr while it works, and the result to stdout."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from bisect_ort.probe.events import Event, Narrowed, Notice, Probed, Progress, StepBegun
from bisect_ort.report import words
from bisect_ort.report.stored import to_json
from bisect_ort.report.terminal import summary
from bisect_ort.result import Diagnosis

_BAR = 20
_ANSWERS = {"same": "shows the symptom", "gone": "symptom gone", "other": "another outcome"}


@contextmanager
def watch(quiet: bool, verbose: bool) -> Iterator[Progress]:
    """On a terminal, one live line for the current phase under those that are done. In a pipe, a line an event."""
    if quiet:
        yield lambda event: None
        return
    console = _Console(stderr=True, soft_wrap=True)
    watcher = Watcher(console, verbose)
    if not console.is_interactive:
        yield watcher
        return
    with Live(console=console, get_renderable=watcher.view, transient=True, redirect_stdout=False):
        yield watcher
        watcher.end_step()
    console.print()


def show(diagnosis: Diagnosis, out: Path | None, as_json: bool) -> None:
    if as_json:
        # JSON is UTF-8 whatever the console's encoding.
        sys.stdout.flush()
        sys.stdout.buffer.write(to_json(diagnosis))
        sys.stdout.buffer.flush()
    else:
        say(summary(diagnosis, out))


def say(text: str | Text) -> None:
    """Print to stdout as it is, with an escape for each character that the console can't show."""
    console = _Console(soft_wrap=True)
    lines = (Text(text) if isinstance(text, str) else text).split("\n", allow_blank=True)
    for line in lines:
        line.plain = line.plain.encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(Text("\n").join(lines))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit with 1, which here means that a fault was found.
        raise BrokenPipeError


class Watcher:
    """Keeps the state of the current phase, and prints what should stay on the screen."""

    def __init__(self, console: Console, verbose: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._console, self._verbose, self._clock = console, verbose, clock
        self._plain = console.options.ascii_only or console.legacy_windows
        self._spinner = Spinner("line" if self._plain else "dots", style="cyan")
        self._step: StepBegun | None = None
        self._began = self._probed_at = clock()
        self._probes = 0
        self._sizes: list[int] = []

    def __call__(self, event: Event) -> None:
        match event:
            case StepBegun():
                self.end_step()
                self._step, self._began, self._probes, self._sizes = event, self._clock(), 0, []
                if self._verbose or not self._console.is_interactive:
                    self._print(event.name)
            case Probed():
                self._probes, self._probed_at = self._probes + 1, self._clock()
                if self._verbose:
                    answer = _ANSWERS.get(event.answer or "", event.answer or "ran")
                    self._print(f"  {words.count(event.nodes, 'node')}: {answer} ({words.duration(event.seconds)})")
            case Narrowed(total=int(total)):
                self._narrow(len(event.nodes), total)
            case Notice():
                self._print(event.text, "yellow")

    def view(self) -> Group:
        # Rich calls this from a thread of its own, so each field is read once.
        step, probes, sizes = self._step, self._probes, self._sizes
        if step is None:
            return Group()
        now = self._clock()
        line = Text.assemble(self._spinner.render(now), " ", (words.printable(step.name), "bold"), "  ")  # type: ignore[arg-type]
        facts = [words.count(probes, "probe")] if probes else []
        facts.append(f"{now - self._began:.0f} s")
        if step.probes and probes < step.probes:
            line.append_text(self._bar(probes / step.probes, "cyan")).append("  ")
            left = (self._probed_at - self._began) / probes * step.probes - (now - self._began) if probes else 0
            if left >= 1:
                facts.append(f"about {words.duration(math.ceil(left))} left")
        line.append(", ".join(facts), "dim")
        if not sizes:
            return Group(line)
        return Group(line, Text.assemble("  ", self._bar(sizes[-1] / sizes[0], "red"), "  ", self._trail(sizes)))

    def end_step(self) -> None:
        step, self._step = self._step, None
        if step is None or not self._console.is_interactive:
            return
        facts = [self._trail(self._sizes)] if self._sizes else []
        facts += [words.count(self._probes, "probe")] if self._probes else []
        facts.append(words.duration(self._clock() - self._began))
        done = ("+" if self._plain else "✓", "green")
        self._console.print(Text.assemble(done, f" {words.printable(step.name)}  ", (", ".join(facts), "dim")))

    def _narrow(self, nodes: int, total: int) -> None:
        sizes = self._sizes if self._sizes[:1] == [total] and nodes <= self._sizes[-1] else [total]
        if 0 < nodes < sizes[-1]:
            self._sizes = [*sizes, nodes]
            if not self._console.is_interactive:
                self._print(f"  narrowed to {nodes:,} of {words.count(total, 'node')}")

    def _trail(self, sizes: list[int]) -> str:
        steps = [f"{size:,}" for size in sizes[:-1]]
        steps = steps if len(steps) <= 4 else [steps[0], "...", *steps[-2:]]
        return (" > " if self._plain else " → ").join([*steps, words.count(sizes[-1], "node")])

    def _bar(self, part: float, style: str) -> Text:
        # The two parts differ in shape, so that the bar still reads without colour.
        full, empty = "#-" if self._plain else "█░"
        filled = math.ceil(part * _BAR)
        return Text.assemble((full * filled, style), (empty * (_BAR - filled), "dim"))

    def _print(self, text: str, style: str = "") -> None:
        self._console.print(Text(words.printable(text), style))
