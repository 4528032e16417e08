"""What a rewrite changed in a region, read from the two graphs: attributes, weights, wiring, missing nodes."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product, zip_longest

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, ValueInfoProto, helper

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.patch import patched
from bisect_ort.graph.protos import keep_only, schema_of
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.graph.weights import array_in
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Pairing, Region
from bisect_ort.kinds.rewrite.ranking import output_error
from bisect_ort.notes import Note, Values
from bisect_ort.probe import Session
from bisect_ort.tensors.store import Array

_SHOWN_VALUES, _SHOWN_NODES = 8, 6
_WAS_AND_IS = "{name} was {old}, and is {new}"
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0}
# What converters and simplifiers add to a body, or take out of it, without changing its meaning.
_PLUMBING = ("Cast", "Constant", "Identity")


@dataclass(frozen=True)
class RegionChange:
    """The nodes of each graph that are not shown to be innocent. `edits` can't come from a narrower format."""

    original: tuple[str, ...]
    rewritten: tuple[str, ...]
    edits: tuple[Note, ...]
    others: tuple[Note, ...]


@dataclass(frozen=True)
class _Stretch:
    theirs: Sequence[str]
    own: Sequence[str]
    are_one_node: bool


class ChangeReader:
    def __init__(self, alignment: Alignment, labels: Labels, own_labels: Labels) -> None:
        self._alignment, self._labels, self._own_labels = alignment, labels, own_labels
        self._pairing = alignment.pairing
        self._original, self._rewritten = self._pairing.original, self._pairing.rewritten
        self._data, self._own_data = self._original.data_values, self._rewritten.data_values

    def read(self, regions: Sequence[Region]) -> RegionChange:
        theirs, own = self._working(regions)
        while len(theirs) > 1 and own and self._only_passes_on(theirs, own):
            theirs, own = theirs[:-1], own[:-1]
        own = self._in_order_of(theirs, own)
        all_theirs = {node for region in regions for node in region.original}
        edits = [note for region in regions for note in self._alignment.miswiring(region)]
        others: list[Note] = []
        blamed, unchanged, folded_into = set(theirs), set[str](), ""
        for stretch in self._stretches(theirs, own):
            if not stretch.are_one_node:
                others.append(Note("{nodes}", nodes=self._exchange(stretch.theirs, stretch.own, folded_into)))
                continue
            (name,), (own_name,), folded_into = stretch.theirs, stretch.own, ""
            if not self._is_the_same_node(name, own_name, theirs, own):
                continue
            title, inputs = self._labels[name].title, list(self._inputs(name, own_name))
            of_data = [*self._attributes(name, own_name), *(note for value, note in inputs if value in self._data)]
            of_weights = [(value, note) for value, note in inputs if value not in self._data]
            edits += [_about(title, note) for note in of_data]
            for value, note in of_weights:
                others.append(_about(title, note))
                blamed |= self._original.ancestors([value], all_theirs)
                folded_into = title
            if not (of_data or of_weights):
                unchanged.add(name)
        # A node that is the same in both is named only where nothing else of the original can stand for the change.
        named = self._original.ordered(blamed - unchanged or blamed)
        return RegionChange(tuple(named), tuple(own), tuple(edits), tuple(others))

    def _stretches(self, theirs: Sequence[str], own: Sequence[str]) -> Iterator[_Stretch]:
        """Both lists in turn: two nodes of one operator, or the nodes between those that the other side lacks."""
        ones = [self._original.nodes[name] for name in theirs]
        others = [self._rewritten.nodes[name] for name in own]
        start = own_start = 0
        is_fused = fused_among(self._pairing, theirs, own)
        for at, own_at in _in_common(ones, others):
            # A Cast that feeds a fused node need not be any of the original's.
            if is_fused and ones[at].op_type in _PLUMBING and theirs[at] != own[own_at]:
                continue
            if (start, own_start) != (at, own_at):
                yield _Stretch(theirs[start:at], own[own_start:own_at], are_one_node=False)
            yield _Stretch([theirs[at]], [own[own_at]], are_one_node=True)
            start, own_start = at + 1, own_at + 1
        if theirs[start:] or own[own_start:]:
            yield _Stretch(theirs[start:], own[own_start:], are_one_node=False)

    def _is_the_same_node(self, name: str, own_name: str, theirs: Sequence[str], own: Sequence[str]) -> bool:
        """Among several of its operator, a node's place in a rearranged region doesn't tell which one it is."""
        if name == own_name:
            return True
        operator = self._original.nodes[name].op_type
        their_operators = [self._original.nodes[node].op_type for node in theirs]
        own_operators = [self._rewritten.nodes[node].op_type for node in own]
        is_the_only_one = their_operators.count(operator) == own_operators.count(operator) == 1
        return is_the_only_one or their_operators == own_operators

    def _working(self, regions: Sequence[Region]) -> tuple[list[str], list[str]]:
        """Without what simplifiers rightly remove: arithmetic on shapes and constants, and nodes that add nothing."""
        original, rewritten, expected = self._original, self._rewritten, self._alignment.expected
        theirs = original.ordered({node for region in regions for node in region.original})
        own = rewritten.ordered({node for region in regions for node in region.rewritten})
        own = [node for node in own if not self._own_data.isdisjoint(rewritten.writes[node])] or own
        kept_operators = {rewritten.nodes[node].op_type for node in own}
        given = {expected.get(self._pairing.pairs[root]) for region in regions for root in region.reads}

        def works(node: str) -> bool:
            if self._data.isdisjoint(original.writes[node]):
                return False
            known = given.union(map(expected.get, original.reads[node]))
            only_copies = known.issuperset(map(expected.get, original.writes[node]))
            return original.nodes[node].op_type in kept_operators or not only_copies

        return list(filter(works, theirs)) or theirs, own

    def _in_order_of(self, theirs: Sequence[str], own: Sequence[str]) -> list[str]:
        """A simplifier sorts parallel branches anew. Names show the old order, if most kept their operator."""
        operators = {node: self._rewritten.nodes[node].op_type for node in own if self._own_labels[node].name}
        shared = [node for node in theirs if node in operators]
        kept_their_operator = sum(self._original.nodes[node].op_type == operators[node] for node in shared)
        if 2 * kept_their_operator <= len(shared):
            return list(own)
        ordered = iter(shared)
        return [next(ordered) if node in shared else node for node in own]

    def _only_passes_on(self, theirs: Sequence[str], own: Sequence[str]) -> bool:
        """The last nodes are alike in all but one input, which the original computes in the node before."""
        node, own_node = self._original.nodes[theirs[-1]], self._rewritten.nodes[own[-1]]
        if node.op_type != own_node.op_type or self._attributes(theirs[-1], own[-1]):
            return False
        inner = [value for value in node.input if self._original.producer.get(value) in theirs]
        return inner == [*self._original.writes[theirs[-2]]] and not [*self._inputs(theirs[-1], own[-1])]

    def _exchange(self, theirs: Sequence[str], own: Sequence[str], folded_into: str) -> str:
        old, new = _listed(theirs, self._labels), _listed(own, self._own_labels)
        if old and new:
            return f"{old} became {new}."
        if new:
            return f"It adds {new}."
        if folded_into:
            return f"It lacks {old}, which may have been folded into the weights of {folded_into}."
        return f"It lacks {old}."

    def _attributes(self, name: str, own_name: str) -> list[Note]:
        """The one that matters first."""
        node, own = self._original.nodes[name], self._rewritten.nodes[own_name]
        edits = list(self._node_attributes(node, own))
        if len(edits) > 1:
            edits.sort(key=lambda edit: self._error_without(edit.facts.get("name"), node, own))
        return edits

    def _error_without(self, attribute: object, node: NodeProto, own: NodeProto) -> float:
        """Of the original's node, if it gets every new attribute but this one."""
        traced, expected = self._alignment.traced, self._alignment.expected
        undone = deepcopy(node)
        keep_only(undone.attribute, [each for each in own.attribute if each.name != attribute])
        undone.attribute.extend(each for each in node.attribute if each.name == attribute)
        outputs = [ValueInfoProto(name=value) for value in node.output if value in expected]
        cut = cut_out(self._original, [node.name], outputs, Knowledge({}), [expected], traced.store)
        deployment = traced.problem.reference.of(patched(cut, {node.name: [undone]}))
        got = traced.oracle.run(deployment, Session({0: cut.feed_from(expected)})).outputs.get(0)
        return output_error(traced.store, expected, got) if got else math.inf

    def _node_attributes(self, node: NodeProto, own: NodeProto) -> Iterator[Note]:
        old, new = _with_defaults(self._original, node), _with_defaults(self._rewritten, own)
        for key in dict.fromkeys([*old, *new]):
            if key in old and key in new and old[key].type == AttributeProto.GRAPH:
                yield from self._body_attributes(key, old[key].g, new[key].g)
                continue
            before = attribute_text(node, old[key]) if key in old else "not set"
            after = attribute_text(node, new[key]) if key in new else "not set"
            are_both_neutral = _is_neutral(key, old) and _is_neutral(key, new)
            if before != after and not are_both_neutral:
                yield Note(_WAS_AND_IS, name=key, old=before, new=after)

    def _body_attributes(self, key: str, body: GraphProto, own_body: GraphProto) -> Iterator[Note]:
        nodes = [node for node in body.node if node.op_type not in _PLUMBING]
        own_nodes = [node for node in own_body.node if node.op_type not in _PLUMBING]
        if [node.op_type for node in nodes] != [node.op_type for node in own_nodes]:
            yield Note("its {key} has other nodes", key=key)
            return
        for node, own in zip(nodes, own_nodes, strict=True):
            for edit in self._node_attributes(node, own):
                yield Note("at {operator} in its {key}, {edit}", operator=node.op_type, key=key, edit=edit)

    def _inputs(self, name: str, own_name: str) -> Iterator[tuple[str, Note]]:
        """Each of the original's values that differs, and how."""
        listed, own_listed = self._original.nodes[name].input, self._rewritten.nodes[own_name].input
        inputs = list(zip_longest(listed, own_listed, fillvalue=""))
        # The bodies of both may capture a constant.
        shared = self._original.constants.intersection(self._original.reads[name], self._rewritten.reads[own_name])
        inputs += [(value, value) for value in sorted(shared.difference(listed, own_listed))]
        for position, (value, own) in enumerate(inputs):
            note = self._input(position, value, own)
            if note:
                yield value, note

    def _input(self, position: int, value: str, own: str) -> Note | None:
        alignment, pairing = self._alignment, self._pairing
        if not value:
            return Note("input {at} is new", at=position) if own else None
        if not own:
            return Note("input {at} is missing ({value})", at=position, value=value)
        is_data = value in self._data
        if is_data != (own in self._own_data):
            return Note(_WAS_AND_IS, name=f"input {position}", old="computed" if is_data else "fixed", new="not")
        if is_data:
            # Only what is paired on both sides can be compared.
            read = pairing.pairs.get(pairing.conversions.root(own))
            if read and value in pairing.partner and alignment.expected.get(read) != alignment.expected.get(value):
                return Note(_WAS_AND_IS, name=f"input {position}", old=value, new=read)
            return None
        old = array_in(self._original, alignment.expected, alignment.store, value)
        new = array_in(self._rewritten, alignment.forced, alignment.store, own)
        return None if old is None or new is None or _is_rounded(old, new) else _gap(value, old, new)


def fused_among(pairing: Pairing, theirs: Sequence[str], own: Sequence[str]) -> list[str]:
    """Those of the `own` nodes that stand for several of `theirs`: they are fewer, and of a runtime's own domain."""
    had = {pairing.original.nodes[name].op_type for name in theirs}
    nodes = map(pairing.rewritten.nodes.__getitem__, own) if len(own) < len(theirs) else ()
    return [node.name for node in nodes if node.domain and node.op_type not in had]


def _about(node: str, edit: Note) -> Note:
    return Note("{node}: {edit}.", node=node, edit=edit)


def _gap(name: str, old: Array, new: Array) -> Note:
    if max(old.size, new.size) <= _SHOWN_VALUES:
        return Note(_WAS_AND_IS, name=name, old=Values(_brief(old)), new=Values(_brief(new)))
    if old.shape != new.shape:
        return Note("{name} had the shape {old}, and has {new}", name=name, old=list(old.shape), new=list(new.shape))
    return Note(
        "{name} differs in {some:,} of {all:,} values", name=name, some=np.count_nonzero(old != new), all=old.size
    )


def _in_common(ones: Sequence[NodeProto], others: Sequence[NodeProto]) -> Iterator[tuple[int, int]]:
    """The positions of a longest common subsequence of operators, and of those the one with most names in common.

    difflib matches fewer, and so compares unrelated nodes.
    """
    best = [[(0, 0)] * (len(others) + 1) for _ in range(len(ones) + 1)]

    def if_matched(i: int, j: int) -> tuple[int, int]:
        if ones[i].op_type != others[j].op_type:
            return 0, 0
        length, named = best[i + 1][j + 1]
        return length + 1, named + (ones[i].name == others[j].name)

    for i, j in product(reversed(range(len(ones))), reversed(range(len(others)))):
        best[i][j] = max(if_matched(i, j), best[i + 1][j], best[i][j + 1])
    i = j = 0
    while best[i][j][0]:
        if best[i][j] == if_matched(i, j):
            yield i, j
            i, j = i + 1, j + 1
        else:
            i, j = (i + 1, j) if best[i + 1][j] >= best[i][j + 1] else (i, j + 1)


def _with_defaults(graph: Graph, node: NodeProto) -> dict[str, AttributeProto]:
    """A simplifier writes some defaults out, and leaves others away."""
    schema = schema_of(node, graph.opset)
    declared = schema.attributes if schema and not node.domain else {}
    defaults = {key: found.default_value for key, found in declared.items() if found.default_value.type}
    return defaults | {attribute.name: attribute for attribute in node.attribute}


def _is_neutral(key: str, attributes: dict[str, AttributeProto]) -> bool:
    """These have a default that the schema can't state, since its length depends on the input."""
    if key not in _NEUTRAL:
        return False
    return key not in attributes or set(helper.get_attribute_value(attributes[key])) == {_NEUTRAL[key]}


def _is_rounded(old: Array, new: Array) -> bool:
    """Is `new` the same, but for the last bits of its type?"""
    if old.shape != new.shape or old.dtype.kind != "f" or new.dtype.kind != "f":
        return np.array_equal(old, new)
    limits = np.finfo(new.dtype)
    return np.allclose(new, old, 4 * float(limits.eps), 2 * float(limits.smallest_subnormal), equal_nan=True)


def _listed(nodes: Sequence[str], labels: Labels) -> str:
    told = []
    for node in map(labels.__getitem__, nodes):
        told.append(f"{node.name} ({node.op_type})" if node.name else node.title)
    if len(told) > _SHOWN_NODES:
        told[2:-2] = [f"{len(told) - 4} more"]
    return ", ".join(told)


def _brief(values: Array) -> str:
    if values.dtype.kind == "f":
        values = np.array([float(f"{value:.7g}") for value in values.flat]).reshape(values.shape)
    return str(values.tolist())
