"""What a rewrite changed in a region, read from the two graphs: attributes, weights, wiring, missing nodes."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product, zip_longest

import numpy as np
from onnx import AttributeProto, NodeProto, ValueInfoProto, helper

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.cut import cut_out
from bisect_ort.graph.graph import Graph
from bisect_ort.graph.labels import Labels
from bisect_ort.graph.patch import patched
from bisect_ort.graph.protos import keep_only, schema_of
from bisect_ort.graph.shapes import Knowledge
from bisect_ort.graph.weights import array_in
from bisect_ort.kinds.rewrite.alignment import Alignment
from bisect_ort.kinds.rewrite.pairing import Region, data_values
from bisect_ort.kinds.rewrite.ranking import output_error
from bisect_ort.notes import Note, Values
from bisect_ort.probe import Session
from bisect_ort.tensors.store import Array

_SHOWN_VALUES = 8
_WAS_AND_IS = "{name} was {old}, and is {new}"
# What converters and simplifiers add to a body, or take out of it, without changing its meaning.
_PLUMBING = ("Cast", "Constant", "Identity")


@dataclass(frozen=True)
class RegionChange:
    """The nodes of each graph that are not shown to be innocent. `edits` can't come from a narrower format."""

    original: tuple[str, ...]
    rewritten: tuple[str, ...]
    edits: tuple[Note, ...]
    others: tuple[Note, ...]


class ChangeReader:
    def __init__(self, alignment: Alignment, labels: Labels, own_labels: Labels) -> None:
        self._alignment, self._labels, self._own_labels = alignment, labels, own_labels
        self._pairing = alignment.pairing
        self._original, self._rewritten = self._pairing.original, self._pairing.rewritten
        self._data, self._own_data = data_values(self._original), data_values(self._rewritten)

    def read(self, regions: Sequence[Region]) -> RegionChange:
        theirs, own = self._working(regions)
        while len(theirs) > 1 and own and self._only_passes_on(theirs, own):
            theirs, own = theirs[:-1], own[:-1]
        own = self._in_order_of(theirs, own)
        edits = [note for region in regions for note in self._alignment.miswiring(region)]
        others, blamed = list[Note](), set(theirs)
        nodes = [self._original.nodes[n] for n in theirs], [self._rewritten.nodes[n] for n in own]
        operators = [[node.op_type for node in side] for side in nodes]
        start = own_start = 0
        unchanged: set[str] = set()
        folded_into = ""
        for end, own_end in (*_in_common(*nodes), (len(theirs), len(own))):
            if (start, own_start) != (end, own_end):
                others.append(
                    Note("{nodes}", nodes=self._exchange(theirs[start:end], own[own_start:own_end], folded_into))
                )
            start, own_start, folded_into = end + 1, own_end + 1, ""
            for name, own_name in zip(theirs[end:start], own[own_end:own_start], strict=True):
                # Among several of its operator, a node's place in a rearranged region doesn't tell which one it is.
                only = all(side.count(operators[0][end]) == 1 for side in operators)
                if not (only or name == own_name or operators[0] == operators[1]):
                    continue
                title, told = self._labels[name].title, len(edits) + len(others)
                edits += (Note("{node}: {edit}.", node=title, edit=edit) for edit in self._attributes(name, own_name))
                for value, phrase in self._inputs(name, own_name):
                    (edits if value in self._data else others).append(Note("{node}: {edit}.", node=title, edit=phrase))
                    if value not in self._data:
                        blamed |= self._original.ancestors([value], {n for r in regions for n in r.original})
                        folded_into = title
                if told == len(edits) + len(others):
                    unchanged.add(name)
        # A node that is the same in both is named only where nothing else of the original can stand for the change.
        return RegionChange(
            tuple(self._original.ordered(blamed - unchanged or blamed)), tuple(own), tuple(edits), tuple(others)
        )

    def _working(self, regions: Sequence[Region]) -> tuple[list[str], list[str]]:
        """Without what simplifiers rightly remove: arithmetic on shapes and constants, and nodes that add nothing."""
        original, rewritten, expected = self._original, self._rewritten, self._alignment.expected
        theirs = original.ordered({node for region in regions for node in region.original})
        own = rewritten.ordered({node for region in regions for node in region.rewritten})
        own = [node for node in own if not self._own_data.isdisjoint(rewritten.writes[node])] or own
        kept = {rewritten.nodes[node].op_type for node in own}
        given = {expected.get(self._pairing.pairs[root]) for region in regions for root in region.reads}

        def works(node: str) -> bool:
            known = given | {expected.get(value) for value in original.reads[node]}
            copies = all(expected.get(value) in known for value in original.writes[node])
            return not self._data.isdisjoint(original.writes[node]) and (
                original.nodes[node].op_type in kept or not copies
            )

        return list(filter(works, theirs)) or theirs, own

    def _in_order_of(self, theirs: Sequence[str], own: Sequence[str]) -> list[str]:
        """A simplifier sorts parallel branches anew. Names show the old order, if most kept their operator."""
        operators = {node: self._rewritten.nodes[node].op_type for node in own if self._own_labels[node].name}
        shared = [node for node in theirs if node in operators]
        if 2 * sum(self._original.nodes[node].op_type == operators[node] for node in shared) <= len(shared):
            return list(own)
        ordered = iter(shared)
        return [next(ordered) if node in shared else node for node in own]

    def _only_passes_on(self, theirs: Sequence[str], own: Sequence[str]) -> bool:
        """The last nodes are alike in all but one input, which the original computes in the node before."""
        node, own_node = self._original.nodes[theirs[-1]], self._rewritten.nodes[own[-1]]
        if node.op_type != own_node.op_type or [*self._attributes(theirs[-1], own[-1])]:
            return False
        inner = [value for value in node.input if self._original.producer.get(value) in theirs]
        return inner == [*self._original.writes[theirs[-2]]] and not [*self._inputs(theirs[-1], own[-1])]

    def _exchange(self, theirs: Sequence[str], own: Sequence[str], folded_into: str) -> str:
        old, new = _listed(theirs, self._labels), _listed(own, self._own_labels)
        if old and not new and folded_into:
            return f"It lacks {old}, which may have been folded into the weights of {folded_into}."
        return f"{old} became {new}." if old and new else f"It lacks {old}." if old else f"It adds {new}."

    def _attributes(self, name: str, own_name: str) -> Iterator[Note]:
        node, own = self._original.nodes[name], self._rewritten.nodes[own_name]
        edits = list(self._node_attributes(node, own))
        if len(edits) > 1:
            edits.sort(key=lambda edit: self._error_without(edit, node, own))
        return iter(edits)

    def _error_without(self, edit: Note, node: NodeProto, own: NodeProto) -> float:
        """Of the original's node, if it gets every new attribute but this one. The one that matters leaves least."""
        traced, expected = self._alignment.traced, self._alignment.expected
        undone = deepcopy(node)
        keep_only(undone.attribute, [each for each in own.attribute if each.name != edit.facts.get("name")])
        undone.attribute.extend(each for each in node.attribute if each.name == edit.facts.get("name"))
        results = [value for value in node.output if value in expected]
        outputs = [ValueInfoProto(name=value) for value in results]
        cut = cut_out(self._original, [node.name], outputs, Knowledge({}), [expected], traced.store)
        session = Session({0: cut.feed_from(expected)})
        got = traced.oracle.run(traced.problem.reference.of(patched(cut, {node.name: [undone]})), session).outputs.get(
            0
        )
        return output_error(traced.store, expected, got) if got else math.inf

    def _node_attributes(self, node: NodeProto, own: NodeProto) -> Iterator[Note]:
        old, new = _with_defaults(self._original, node), _with_defaults(self._rewritten, own)
        for key in dict.fromkeys([*old, *new]):
            before, after = (attribute_text(node, side[key]) if key in side else "not set" for side in (old, new))
            if key in old and key in new and old[key].type == AttributeProto.GRAPH:
                bodies = [[n for n in side[key].g.node if n.op_type not in _PLUMBING] for side in (old, new)]
                if [inner.op_type for inner in bodies[0]] != [inner.op_type for inner in bodies[1]]:
                    yield Note("its {key} has other nodes", key=key)
                    continue
                for inner, own_inner in zip(*bodies, strict=True):
                    for edit in self._node_attributes(inner, own_inner):
                        yield Note("at {operator} in its {key}, {edit}", operator=inner.op_type, key=key, edit=edit)
            elif before != after:
                yield Note(_WAS_AND_IS, name=key, old=before, new=after)

    def _inputs(self, name: str, own_name: str) -> Iterator[tuple[str, Note]]:
        """The original's value, and how it differs. Of the data, only what is paired on both sides can be compared."""
        alignment, pairing = self._alignment, self._pairing
        listed = self._original.nodes[name].input, self._rewritten.nodes[own_name].input
        captured = self._original.constants.intersection(self._original.reads[name], self._rewritten.reads[own_name])
        inputs = [*zip_longest(*listed, fillvalue=""), *((v, v) for v in sorted(captured.difference(*listed)))]
        for position, (value, own) in enumerate(inputs):
            read = pairing.pairs.get(pairing.conversions.root(own))
            if not (value and own):
                if value or own:
                    yield (
                        value,
                        Note("input {at} is {state}", at=position, state=f"missing ({value})" if value else "new"),
                    )
            elif value in self._data or own in self._own_data:
                if value not in self._data or own not in self._own_data:
                    yield (
                        value,
                        Note(
                            _WAS_AND_IS,
                            name=f"input {position}",
                            old="computed" if value in self._data else "fixed",
                            new="not",
                        ),
                    )
                elif (
                    read and value in pairing.partner and alignment.expected.get(read) != alignment.expected.get(value)
                ):
                    yield value, Note(_WAS_AND_IS, name=f"input {position}", old=value, new=read)
            else:
                old = array_in(self._original, alignment.expected, alignment.store, value)
                new = array_in(self._rewritten, alignment.forced, alignment.store, own)
                if old is not None and new is not None and not _is_rounded(old, new):
                    yield value, _gap(value, old, new)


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
        length, named = best[i + 1][j + 1]
        return (
            (length + 1, named + (ones[i].name == others[j].name)) if ones[i].op_type == others[j].op_type else (0, 0)
        )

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
    found = defaults | {attribute.name: attribute for attribute in node.attribute}
    neutral = {"dilations": {1}, "strides": {1}, "pads": {0}}
    return {k: v for k, v in found.items() if k not in neutral or set(helper.get_attribute_value(v)) != neutral[k]}


def _is_rounded(old: Array, new: Array) -> bool:
    """Is `new` the same, but for the last bits of its type?"""
    if old.shape != new.shape or old.dtype.kind != "f" or new.dtype.kind != "f":
        return np.array_equal(old, new)
    limits = np.finfo(new.dtype)
    return np.allclose(new, old, 4 * float(limits.eps), 2 * float(limits.smallest_subnormal), equal_nan=True)


def _listed(nodes: Sequence[str], labels: Labels) -> str:
    return ", ".join(f"{n.name} ({n.op_type})" if n.name else n.title for n in map(labels.__getitem__, nodes))


def _brief(values: Array) -> str:
    if values.dtype.kind == "f":
        values = np.array([float(f"{value:.7g}") for value in values.flat]).reshape(values.shape)
    return str(values.tolist())
