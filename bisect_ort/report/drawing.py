"""Some nodes among their neighbours, laid out as a small graph."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from bisect_ort.graph.labels import Node
from bisect_ort.report import words
from bisect_ort.result import Detail, Diagnosis, Row

_MOST_CENTRES, _MOST_NEIGHBOURS, _MOST_A_SIDE, _MOST_PORTS = 8, 8, 4, 5
# The page sets these texts in a monospaced font, which lets their width be known here.
_LETTER, _LONGEST, _MARGIN = 6.7, 26, 12
_OPTIONS = {
    "direction": "topbottom",
    "spacing": {
        "layer_gap": 16,
        "stub": 10,
        "node_gap": 18,
        "dummy_gap": 18,
        "compound_padding": 12,
        "compound_header": 16,
    },
}


@dataclass(frozen=True)
class Box:
    """`kind` is a node's role or `node`; `value` for a weight, input or output; `type` on an edge; or `scope`."""

    kind: str
    title: str
    subtitle: str
    node: Node | None
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Edge:
    path: str
    wrong: bool
    arrow: bool


@dataclass(frozen=True)
class Drawing:
    view: tuple[float, float, float, float]
    boxes: list[Box]
    edges: list[Edge]


def around(
    diagnosis: Diagnosis, nodes: Sequence[Node], details: Sequence[Detail], marks: Mapping[int, str]
) -> Drawing | None:
    """None if there is nothing to draw, or graphlay does not load here."""
    rows = {row.node.id: row for row in diagnosis.nodes}
    centres = [node.id for node in nodes if node.id in rows][:_MOST_CENTRES]
    if not centres:
        return None
    try:
        sketch = _Sketch(import_module("graphlay"))
    except ImportError:
        return None
    shown = sorted(_neighbourhood(rows, centres))
    scope = rows[centres[0]].node.scope
    frame = sketch.box("scope", "scope", words.place(rows[centres[0]].node), "") if scope else None
    frames = {at: frame if rows[at].node.scope == scope else None for at in shown}
    for at in shown:
        node = rows[at].node
        sketch.box(at, marks.get(at, "node"), node.op_type, node.title, node, frames[at])
    detailed = {detail.node.id: detail for detail in details}
    for at in shown:
        for source in dict.fromkeys(rows[at].sources):
            if source in shown and source != at:
                traced = rows[source].accumulated
                label = _carried(rows[source], detailed.get(source), detailed.get(at))
                sketch.edge(source, at, label, bool(traced and not traced.agrees), frames[source])
    for at in centres:
        if at in detailed:
            _add_values(sketch, diagnosis, detailed[at], frames[at])
    return sketch.laid_out()


def _neighbourhood(rows: Mapping[int, Row], centres: list[int]) -> set[int]:
    readers = defaultdict(list)
    for row in rows.values():
        for source in row.sources:
            readers[source].append(row.node.id)

    def upstream(nodes: Sequence[int]) -> list[int]:
        return [source for at in nodes for source in rows[at].sources[:_MOST_A_SIDE] if source in rows]

    near = [*upstream(centres), *(reader for at in centres for reader in readers[at][:_MOST_A_SIDE])]
    # A second ring is only worth its height where the first is all but empty.
    far = upstream(upstream(centres)) if len(centres) + len(near) < 4 else []
    return set(list(dict.fromkeys([*centres, *near, *far]))[: len(centres) + _MOST_NEIGHBOURS])


def _carried(source: Row, writer: Detail | None, reader: Detail | None) -> str:
    """A row knows only its first output, so say nothing where the edge may carry another."""
    if writer and reader:
        return next((port.type for port in writer.outputs if port in reader.inputs), "")
    if writer and len({port.type for port in writer.outputs}) > 1:
        return ""
    return "" if reader and source.output not in [port.type for port in reader.inputs] else source.output


def _add_values(sketch: "_Sketch", diagnosis: Diagnosis, detail: Detail, frame: int | None) -> None:
    at = detail.node.id
    fed = {name for run in diagnosis.runs for name in run.inputs}
    inputs = [port for port in detail.inputs if port.constant or port.name in fed]
    for position, port in enumerate(inputs[:_MOST_PORTS]):
        title = port.name if port.constant else f"input {port.name}"
        sketch.box((at, "in", position), "value", title, port.type, None, frame if port.constant else None)
        sketch.edge((at, "in", position), at)
    returned = {each.name for each in diagnosis.outputs}
    wrong = {each.name for each in diagnosis.outputs if not each.difference.agrees}
    for position, port in enumerate([port for port in detail.outputs if port.name in returned][:_MOST_PORTS]):
        sketch.box((at, "out", position), "value", f"output {port.name}", port.type)
        sketch.edge(at, (at, "out", position), wrong=port.name in wrong)


class _Sketch:
    def __init__(self, graphlay: ModuleType) -> None:
        self._graph, self._layout = graphlay.Graph(), graphlay.layout
        self._boxes: list[tuple[str, str, str, Node | None]] = []
        self._edges: list[tuple[bool, bool]] = []

    def box(
        self, key: object, kind: str, title: str, subtitle: str, node: Node | None = None, frame: int | None = None
    ) -> int:
        title = words.shortened(title, _LONGEST + 12 * (kind in ("scope", "type")))
        subtitle = words.shortened(subtitle, _LONGEST)
        self._boxes.append((kind, title, subtitle, node))
        width = max(len(title) * (1.2 if node else 1), len(subtitle), 8) * _LETTER + (40 if node else 14)
        return int(self._graph.node(str(key), width=width, height=46 if node else 38 if subtitle else 20, parent=frame))

    def edge(
        self, source: object, target: object, label: str = "", wrong: bool = False, frame: int | None = None
    ) -> None:
        """A label is a box on the way, shared by the readers of one source, so that no line ever crosses it."""
        if label:
            stop = (source, label)
            if str(stop) not in self._graph.ids:
                self.box(stop, "type", label, "", None, frame)
                self._edges.append((wrong, False))
                self._graph.edge(str(source), str(stop), weight=8)
            source = stop
        self._edges.append((wrong, True))
        self._graph.edge(str(source), str(target))

    def laid_out(self) -> Drawing:
        layout = self._layout(self._graph, options=_OPTIONS)
        boxes = [Box(*told, *_rectangle(place)) for told, place in zip(self._boxes, layout.nodes, strict=True)]
        edges = [Edge(_path(route), *look) for look, route in zip(self._edges, layout.edges, strict=True)]
        corners = [(layout.bounds[end]["x"], layout.bounds[end]["y"]) for end in ("min", "max")]
        corners += [(box.x + len(box.title) * _LETTER + _MARGIN, box.y) for box in boxes if box.kind == "scope"]
        xs, ys = zip(*corners, strict=True)
        view = min(xs) - _MARGIN, min(ys) - _MARGIN, max(xs) - min(xs) + 2 * _MARGIN, max(ys) - min(ys) + 2 * _MARGIN
        return Drawing(view, boxes, edges)


def _path(route: Mapping[str, Any]) -> str:
    return "M" + "L".join(f"{point['x']:.1f} {point['y']:.1f}" for point in route["points"])


def _rectangle(place: Mapping[str, Any]) -> tuple[float, float, float, float]:
    centre, width, height = place["center"], place["size"]["width"], place["size"]["height"]
    return round(centre["x"] - width / 2, 1), round(centre["y"] - height / 2, 1), round(width, 1), round(height, 1)
