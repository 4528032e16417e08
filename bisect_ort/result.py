"""The result of a diagnosis: all that the reports show, and the layout of report.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from bisect_ort.graph.flaws import FlawKind
from bisect_ort.graph.labels import Node
from bisect_ort.targets.failure import Failure, FailureKind
from bisect_ort.targets.target import Level, Precision, Runtime, Settings
from bisect_ort.tensors.compare import Difference, Mismatch
from bisect_ort.tensors.excerpt import Excerpt

SCHEMA = 1

Verdict: TypeAlias = Literal["agree", "fault", "noise", "inconclusive"]
CostKind: TypeAlias = Literal["slow-run", "slow-load", "memory"]
FindingKind: TypeAlias = (
    Literal["wrong-result", "stateful", "precision", "overflow", "nondeterministic", "export"]
    | Literal["mixes-samples", "frozen-size"]
    | FailureKind
    | CostKind
)
LossKind: TypeAlias = Literal["overflow", "underflow", "clipping"]
SideName: TypeAlias = Literal["reference", "suspect"]
Excuse: TypeAlias = Literal["rounding", "float64", "open", "surgery"]
SideTaken: TypeAlias = Literal["reference", "suspect", "neither", "unavailable"]


@dataclass(frozen=True)
class Model:
    name: str
    nodes: int
    ir_version: int
    opsets: Mapping[str, int]
    producer: str


@dataclass(frozen=True)
class Side:
    """`nodes_run` of the model's nodes were not left to another provider; None where the target can't tell."""

    runtime: Runtime
    settings: Settings
    precision: Precision
    nodes_run: int | None


@dataclass(frozen=True)
class Run:
    """One set of inputs: where it came from, each input's type and shape, and how the suspect failed on it."""

    source: str
    inputs: Mapping[str, str]
    failure: Failure | None = None


@dataclass(frozen=True)
class Top:
    """Of so many `rows` of scores, the suspect has `changed` the class or the token that scores highest."""

    changed: int
    rows: int


@dataclass(frozen=True)
class Comparison:
    """One tensor on both sides. `run` counts from 0. Only an output that holds scores has a `top`.

    The figures of an output are those of its real positions, unless it differs `only_in_padding`.
    """

    name: str
    run: int
    difference: Difference
    excerpt: Excerpt | None = None
    top: Top | None = None
    only_in_padding: bool = False


@dataclass(frozen=True)
class Deviation:
    """A `Difference` in brief."""

    agrees: bool
    error: float
    limit: float
    mismatch: Mismatch | None = None
    units: float | None = None


@dataclass(frozen=True)
class Row:
    """A node of the model, at any depth.

    `sources` are the ids of the nodes that it reads, and `output` is the type and shape of its first output.
    `writes` are the names of its outputs.
    `own` is its error on identical inputs, and `accumulated` the error of its traced output; None if not measured.
    `provider` is None where a node was folded or fused away, or the target can't tell.
    `cleared` says why its own error is no fault: it is `rounding`, the suspect is nearer the result in `float64`, the
    specification leaves the result `open`, or it comes from the `surgery` of the trace.
    """

    node: Node
    sources: tuple[int, ...]
    output: str
    provider: str | None = None
    own: Deviation | None = None
    accumulated: Deviation | None = None
    cleared: Excuse | None = None
    writes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Port:
    name: str
    type: str
    constant: bool = False


@dataclass(frozen=True)
class Detail:
    """A node in full. `source` is the exporter's location; `branches` are the output types of each body of an If."""

    node: Node
    attributes: Mapping[str, str]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    source: str | None = None
    branches: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Rate:
    """A fault that comes and goes showed in `shown` of `tried` sessions, so each probe got up to `repeats` tries."""

    shown: int
    tried: int
    repeats: int
    confidence: float


@dataclass(frozen=True)
class Float64:
    """Each side's error against the same nodes computed in float64."""

    reference: float
    suspect: float


@dataclass(frozen=True)
class Workaround:
    """Run on the whole model, where it cured the findings numbered in `cures` (from 0).

    `model` is a patched copy in the output folder, and `stages` are the files of a model that runs in several.
    `slowdown` is its run time over that of `baseline`. `release` is the one to use, if that is the workaround.
    It holds only on its `condition`, if it has one. For a browser, `javascript` takes the place of `python` and `cpp`.
    """

    summary: str
    python: str
    cpp: str
    cures: tuple[int, ...]
    model: str | None = None
    slowdown: float | None = None
    baseline: Literal["suspect", "reference", "original"] = "suspect"
    release: str | None = None
    stages: tuple[str, ...] = ()
    condition: str = ""
    javascript: str = ""


@dataclass(frozen=True)
class ReproFacts:
    """`holds` says in sentences what of the user's is still in the repro; `issue` is the text of its issue.md."""

    nodes: int
    bytes: int
    holds: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    archive: str | None = None
    issue: str = ""


@dataclass(frozen=True)
class Gap:
    """The suspect's cost is `ratio` times the `reference`'s seconds or bytes, and by the noise `low` to `high` times.

    Whether that counts as `higher` is None where the noise leaves it open. The findings `explained` a share of it.
    """

    kind: CostKind
    reference: float
    ratio: float
    low: float
    high: float
    rounds: int
    higher: bool | None
    explained: float | None = None


@dataclass(frozen=True)
class Costs:
    """`peak_bytes` is what loading and running add to the memory of a process.

    `device_bytes` is the peak of the provider's own allocator, where the runtime tells it.
    """

    run_seconds: float
    load_seconds: float
    peak_bytes: int
    device_bytes: int | None = None


@dataclass(frozen=True)
class NodeTime:
    """The seconds in each side's profile, for nodes that either side fuses."""

    nodes: tuple[Node, ...]
    reference: float
    suspect: float


@dataclass(frozen=True)
class Speed:
    """What `speed` measured. It is empty if the job ended before that."""

    reference: Costs | None = None
    suspect: Costs | None = None
    gaps: tuple[Gap, ...] = ()
    times: tuple[NodeTime, ...] = ()


@dataclass(frozen=True)
class Finding:
    """The smallest set of nodes shown to cause a symptom.

    `repeats` are other nodes of the same kind, each shown to be at fault by itself, and healed together with these.
    `run` shows the symptom after `earlier_runs`. `iterations` has one entry for each enclosing Loop or Scan.
    `tensors` compares the outputs of these nodes on identical inputs.
    `level` is the lowest optimization level that shows the fault. `referee` is the side that onnx.reference takes,
    or where that can't run the nodes, the CPU of the `newer_release`, unless that has a `newer_failure`.
    Where two models are compared, `rewritten` are the nodes that stand for these, `changes` what differs,
    and `followers` the nodes that had to be restored too, and are not blamed.
    `unsteady` are the sides that differ from themselves. In a `wrong-result`, other values are always wrong.
    An `export` finding has the qualified name of its `module`, its class, the line of its `forward`, and the `cause`
    if a run showed one. A `mixes-samples` or `frozen-size` finding has a `cause` too.
    A finding about a cost has what a cut of its nodes and their repeats cost `alone`.
    With `flaws`, the nodes compute correctly, and the symptom goes once the file names or orders them otherwise.
    """

    kind: FindingKind
    nodes: tuple[Node, ...]
    heals: bool
    proof: Literal["substitution", "separation"] | None
    run: int = 0
    earlier_runs: tuple[int, ...] = ()
    iterations: tuple[int, ...] = ()
    repeats: tuple[tuple[Node, ...], ...] = ()
    failure: Failure | None = None
    tensors: tuple[Comparison, ...] = ()
    details: tuple[Detail, ...] = ()
    notes: tuple[str, ...] = ()
    optimizers: tuple[str, ...] = ()
    level: Level | None = None
    referee: SideTaken = "unavailable"
    float64: Float64 | None = None
    repro: str | None = None
    repro_facts: ReproFacts | None = None
    workarounds: tuple[Workaround, ...] = ()
    rewritten: tuple[Node, ...] = ()
    changes: tuple[str, ...] = ()
    unsteady: tuple[SideName, ...] = ()
    followers: tuple[Node, ...] = ()
    module: str | None = None
    module_class: str | None = None
    module_source: str | None = None
    cause: str | None = None
    flaws: tuple[FlawKind, ...] = ()
    newer_release: str | None = None
    newer_failure: Failure | None = None
    alone: Gap | None = None


@dataclass(frozen=True)
class Loss:
    """A region, and the relative RMS error of the outputs if it alone is narrow. None for NaN, Inf or a failure.

    `causes` say in words how its values miss the format, and `kinds` name those ways.
    """

    nodes: tuple[Node, ...]
    rewritten: tuple[Node, ...]
    error: float | None
    causes: tuple[str, ...] = ()
    kinds: tuple[LossKind, ...] = ()


@dataclass(frozen=True)
class Converted:
    """The model that `--convert` leaves, with `kept` nodes in float32. `narrow` is the share of its weights' bytes that
    are in the narrow type. It `is_smallest` if no node that the search chose can be left out of its list.
    """

    conversion: str
    kept: int
    bytes: int
    original_bytes: int
    narrow: float
    is_smallest: bool


@dataclass(frozen=True)
class Tally:
    """Of some samples: how many agree by the limits, and the score of each side if there is a metric."""

    samples: int
    agreeing: int
    reference: float | None = None
    suspect: float | None = None


@dataclass(frozen=True)
class Dataset:
    """`all` is for the suspect as it is, and `cured` for the model that is handed over.

    `held_back` is for that model on the samples that its search never saw.
    """

    all: Tally
    cured: Tally | None = None
    held_back: Tally | None = None
    metric: str | None = None
    max_drop: float | None = None


@dataclass(frozen=True)
class Sizes:
    """In bytes, of the two models that were compared and of the one that is handed over."""

    original: int
    rewritten: int
    mixed: int


@dataclass(frozen=True)
class Rewrite:
    """The model that the suspect ran in place of the original.

    The results of `paired` nodes of the original were found in it; None if there was no need to look.
    `argument` keeps the nodes of a `precision` finding in float32. `healed` is the worst output with all restored.
    `code` calls the converter with it, and `tool` is that converter, as told by the operators that it wrote.
    `format` is the narrow one that the rewrite brought in, if any.
    """

    model: Model
    paired: int | None = None
    ranking: tuple[Loss, ...] = ()
    argument: str = ""
    healed: Deviation | None = None
    format: str = ""
    code: str = ""
    converted: Converted | None = None
    tool: str = ""
    sizes: Sizes | None = None


@dataclass(frozen=True)
class Nonfinite:
    """The first NaN or Inf that only the suspect has. `overflow` names the type whose range explains it."""

    node: Node
    overflow: str | None


@dataclass(frozen=True)
class Leeway:
    """What allows the rounding behind `noise`: an `attribute` of the sources, an `option` of the suspect, the
    `type` that the nodes compute in, or a `choice` that their operator leaves open. `name` says which one.
    With `reference`, the rounding is that side's: the suspect is nearer the result in the type `name`.
    """

    kind: Literal["attribute", "option", "type", "choice", "reference"]
    name: str


@dataclass(frozen=True)
class Token:
    """`text` is empty without a tokenizer."""

    id: int
    text: str = ""


@dataclass(frozen=True)
class Step:
    """One run of a loop. `worst` is that of its outputs, and None if they were not compared.

    Where a model picks tokens, `reference` and `suspect` are each side's. The reference prefers its own by `margin`.
    """

    worst: Deviation | None
    same_token: bool | None = None
    reference: Token | None = None
    suspect: Token | None = None
    margin: float | None = None


@dataclass(frozen=True)
class Text:
    """What each side writes by itself after a prompt, in `steps` from `first_step` on. Empty without a tokenizer."""

    first_step: int
    steps: int
    reference: str = ""
    suspect: str = ""


@dataclass(frozen=True)
class Loop:
    """Runs in which each side kept its own `state`, which are these outputs.

    The error `builds_up` if no single step is beyond the limit. `text` is the reference's, while both sides pick alike.
    `divergence` is the mean Kullback-Leibler divergence of the suspect's next token from the reference's.
    """

    state: tuple[str, ...]
    steps: tuple[Step, ...]
    builds_up: bool = False
    text: str = ""
    texts: tuple[Text, ...] = ()
    divergence: float | None = None


@dataclass(frozen=True)
class Probe:
    """One model loaded and run on the suspect. `nodes` are inclusive ranges of node ids."""

    step: str
    nodes: tuple[tuple[int, int], ...]
    answer: Literal["same", "gone", "other"] | None
    seconds: float


@dataclass(frozen=True)
class Cost:
    probes: int
    later_probes: int
    seconds: float


@dataclass(frozen=True)
class Release:
    version: str
    status: Literal["good", "bad", "skipped"]
    note: str = ""


@dataclass(frozen=True)
class History:
    """The releases of `package` that were tried against one fixed `reference`: also the layout of versions.json."""

    package: str
    reference: str
    releases: tuple[Release, ...]
    last_good: str | None
    first_bad: str | None
    fixed_in: str | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """`reason` says in a sentence or two what shows a verdict of noise, or why it is inconclusive.

    With no reference, the suspect is `alone`, and `reference` is only what computed the values for its cuts.
    With `unbatched`, the reference is the suspect's own target, given each sample alone.
    `workarounds` cure the whole model, the best first.
    `judge` names the user's function, if one decided whether outputs agree.
    `failure` is how the untouched model first fails on the suspect, and `outputs` how its outputs compare.
    `first_wrong_run` is the first, from 0, in which they differ or it fails.
    `first_divergence_note` says why that node is not a culprit, where it is not.
    `harmless` nodes are wrong by themselves without reaching an output. `narrowed` is where an unfinished search stood.
    `complete` is true if every run agrees once the reference computes the findings, sources and amplifiers, and
    no body of theirs is left unsearched.
    `command` holds the words after `bisect-ort run`, if the job was started that way.
    `is_one_of_several` is true for a model of a pipeline, whose page is in the folder above.
    `quick` is true if the steps after the proof were left out, so that no optimizers or workarounds were looked for.
    """

    schema: int = SCHEMA
    verdict: Verdict
    reason: str = ""
    model: Model
    reference: Side
    suspect: Side
    rewrite: Rewrite | None = None
    alone: bool = False
    unbatched: bool = False
    judge: str | None = None
    runs: tuple[Run, ...] = ()
    warnings: tuple[str, ...] = ()
    failure: Failure | None = None
    outputs: tuple[Comparison, ...] = ()
    first_wrong_run: int | None = None
    loop: Loop | None = None
    dataset: Dataset | None = None
    speed: Speed | None = None
    first_divergence: Node | None = None
    first_divergence_note: str = ""
    first_nonfinite: Nonfinite | None = None
    findings: tuple[Finding, ...] = ()
    workarounds: tuple[Workaround, ...] = ()
    sources: tuple[Node, ...] = ()
    amplifiers: tuple[Node, ...] = ()
    leeway: Leeway | None = None
    harmless: tuple[Node, ...] = ()
    narrowed: tuple[Node, ...] = ()
    complete: bool = False
    rate: Rate | None = None
    history: History | None = None
    command: tuple[str, ...] = ()
    is_one_of_several: bool = False
    quick: bool = False
    private: bool = False
    interrupted: bool = False
    # It was cut short by a build that took too long.
    too_slow: bool = False
    # It was cut short by --max-time.
    out_of_time: bool = False
    cost: Cost
    probes: tuple[Probe, ...] = ()
    nodes: tuple[Row, ...] = ()
