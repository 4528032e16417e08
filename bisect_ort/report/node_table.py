"""Which columns, filters and rows the table of nodes has."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from bisect_ort.report import roles
from bisect_ort.result import Diagnosis, Row

# What keeps the page of a huge model small. Rows past the plain ones are packed, and take the script to unpack.
_PLAIN_ROWS = 1200


@dataclass(frozen=True)
class NodeTable:
    """A column that would be empty is left out, and so is a filter that no row would match.

    `opening` is the id of the node that is selected at first. `fingerprint` tells this table from another run's.
    """

    plain: list[Row]
    packed: list[Row]
    has_providers: bool
    has_errors: bool
    filters: dict[str, str]
    opening: int | None
    fingerprint: int


def of(diagnosis: Diagnosis, marks: Mapping[int, str]) -> NodeTable:
    rows = diagnosis.nodes
    marked_first = sorted(rows, key=lambda row: row.node.id not in marks)
    has_errors = any(row.own or row.accumulated for row in rows)
    titles = {
        "differs": "Over the limit" if has_errors else "Culprits",
        "noted": "Named in the answer",
        "elsewhere": f"Not run by {diagnosis.suspect.runtime.label}",
    }
    matched = {kind for row in rows for kind in kinds(diagnosis, row, marks)}
    return NodeTable(
        plain=sorted(marked_first[:_PLAIN_ROWS], key=lambda row: row.node.id),
        packed=marked_first[_PLAIN_ROWS:],
        has_providers=any(row.provider for row in rows),
        has_errors=has_errors,
        filters={kind: title for kind, title in titles.items() if kind in matched},
        opening=next(iter(marks), 0 if has_errors else None),
        fingerprint=zlib.crc32(repr((diagnosis.model, diagnosis.cost, sorted(matched))).encode()),
    )


def kinds(diagnosis: Diagnosis, row: Row, marks: Mapping[int, str]) -> list[str]:
    """The filters that a row matches. A culprit takes the model over the limit, whatever the trace shows of it."""
    role = marks.get(row.node.id)
    is_over = any(each and not each.agrees for each in (row.own, row.accumulated))
    matches = {
        "differs": is_over or role == "culprit",
        "noted": role is not None,
        "elsewhere": roles.ran_elsewhere(diagnosis, row),
    }
    return [kind for kind, holds in matches.items() if holds]
