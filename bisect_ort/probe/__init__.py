"""Running a model or a part of it on both sides, and comparing the results."""

from bisect_ort.probe.criterion import Criterion, Strictness, Tolerance
from bisect_ort.probe.loaded_model import LoadedModel
from bisect_ort.probe.oracle import Oracle, OutOfTime, Policy
from bisect_ort.probe.ports import Ports, converted
from bisect_ort.probe.problem import Deployment, Observation, Outcome, Problem, RunValues, Session, Symptom
from bisect_ort.probe.trace import Trace, Tracer
from bisect_ort.probe.traced_model import CutResult, CutSpec, TracedModel

__all__ = [
    "Criterion", "CutResult", "CutSpec", "Deployment", "LoadedModel", "Observation", "Oracle", "OutOfTime", "Outcome",
    "Policy", "Ports", "Problem", "RunValues", "Session", "Strictness", "Symptom", "Tolerance", "Trace", "TracedModel",
    "Tracer", "converted",
]  # fmt: skip
