"""What the user asked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bisect_ort.censor import Censor
from bisect_ort.errors import BisectError
from bisect_ort.probe import Tolerance
from bisect_ort.probe.events import Notice, Progress
from bisect_ort.recording import Carried, is_recording
from bisect_ort.targets.converter import Conversion
from bisect_ort.targets.pytorch import TORCH, TRANSFORMERS
from bisect_ort.targets.spec import TargetSpec, name_and_place, word_of
from bisect_ort.tensors.inputs import Given, InputOptions, hub
from bisect_ort.tensors.inputs.reader import paths_in


@dataclass(frozen=True, kw_only=True)
class Job:
    model: Path
    suspect_model: Path | None = None
    inputs: Sequence[Given] = ()
    input_options: InputOptions = field(default_factory=InputOptions)
    convert: Conversion | None = None
    dataset: Path | Sequence[Given] | None = None
    text: Path | None = None
    expected: Given | None = None
    feedback: Sequence[str] = ()
    generate: int | None = None
    reference: TargetSpec = field(default_factory=TargetSpec)
    suspect: TargetSpec = field(default_factory=TargetSpec)
    tolerance: Tolerance = field(default_factory=Tolerance)
    timeout: float = 300
    max_time: float | None = None
    max_memory: int | None = None
    scratch: Path | None = None
    quick: bool = False
    # The words after `bisect-ort run`, from which the next step's command is made.
    typed: tuple[str, ...] = ()
    progress: Progress = lambda event: None
    # Only a private job has one.
    censor: Censor | None = None

    # There is no reference, and the one named only computes values for the suspect's cuts.
    alone: bool = False
    # The reference is the suspect's own target, given each sample alone.
    unbatched: bool = False
    # What each run of a recording takes over from earlier ones.
    carried: Sequence[Carried] = ()
    # The recorded script got no further than loading the model, so only a failure can be replayed.
    never_loaded: bool = False
    # The model is one of a folder's, so the inputs are those of the first that runs.
    is_part: bool = False
    # Its result goes into a folder below the page of a pipeline.
    is_one_of_several: bool = False

    @property
    def private(self) -> bool:
        return self.censor is not None

    @property
    def reference_name(self) -> str:
        """In lower case, as "none" and "unbatched" are known."""
        return (self.reference.name or "").strip().lower()

    @property
    def has_inputs(self) -> bool:
        return bool(self.inputs or self.dataset or self.text)

    @property
    def earlier_models(self) -> Sequence[Path]:
        """Those that the inputs go through before they reach a decoder."""
        return hub.earlier_models(self.model) if self.text or (self.is_part and self.has_inputs) else ()

    @property
    def files(self) -> list[Path]:
        """Each file and folder that it may read."""
        _, place = name_and_place(self.reference)
        script = place.rpartition(":")[0] if word_of(self.reference) == TORCH else None
        samples = self.dataset if isinstance(self.dataset, Sequence) else [self.dataset]
        models: list[Path | None] = []
        for model in (self.model, self.suspect_model):
            # The results may go into the folder of an export.
            models += [model / "onnx", *model.glob("*.onnx")] if model and is_export(model) else [model]
        named = (script, *models, self.text, *samples, self.expected, *self.inputs)
        return [path for given in named if isinstance(given, str | Path) for path in paths_in(given)]

    @property
    def has_pytorch(self) -> bool:
        return word_of(self.reference) in (TORCH, TRANSFORMERS)

    def notify(self, text: str) -> None:
        self.progress(Notice(self.censor.ours(text) if self.censor else text))


def parse_memory(size: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *([KMGT])(?:i?B)?", size.strip(), re.I)):
        raise BisectError(f"--max-memory {size} is no size. Write it as in 500M or 4G.")
    return int(float(match[1]) * 1024.0 ** ("KMGT".index(match[2].upper()) + 1))


def is_export(folder: Path) -> bool:
    return hub.is_export(folder) and not is_recording(folder)
