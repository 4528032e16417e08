"""The tables that `trace` and `versions` print."""

from tabulate import tabulate

from bisect_ort.report import advice, words
from bisect_ort.result import Diagnosis, History, Row


def trace_table(diagnosis: Diagnosis) -> str:
    """A row a node, and a last line that names the first to differ."""
    audited = any(row.own for row in diagnosis.nodes)
    placed = any(row.provider for row in diagnosis.nodes)
    shown = {"own error": audited, "provider": placed}
    rows = [
        {key: cell for key, cell in _cells(diagnosis, row).items() if shown.get(key, True)} for row in diagnosis.nodes
    ]
    measured = [row.accumulated for row in diagnosis.nodes if row.accumulated]
    last = f"{sum(not each.agrees for each in measured):,} of {words.count(len(measured), 'traced node')} differ."
    if first := diagnosis.first_divergence:
        last += f" The first is {words.name(first)}."
    return f"{tabulate(rows, 'keys', disable_numparse=True)}\n\n{words.printable(last)}"


def history_table(history: History) -> str:
    rows = [[words.printable(cell) for cell in (each.version, each.status, each.note)] for each in history.releases]
    told = [advice.of_history(history), f"Reference: {history.reference}", *history.notes]
    table = tabulate(rows, ["release", "result", "note"], disable_numparse=True)
    return "\n".join([table, "", *map(words.printable, told)])


def _cells(diagnosis: Diagnosis, row: Row) -> dict[str, str]:
    cells = {
        "#": str(row.node.id),
        "node": "> " * len(row.node.scope) + row.node.title,
        "operator": row.node.op_type,
        "output": row.output,
        "provider": words.provider(diagnosis, row),
        "own error": words.error(row.own),
        "error": words.error(row.accumulated),
        "agrees": "" if row.accumulated is None else "yes" if row.accumulated.agrees else "NO",
    }
    return {key: words.printable(cell) for key, cell in cells.items()}
