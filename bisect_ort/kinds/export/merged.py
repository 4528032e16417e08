"""A merged decoder holds two exports in one If, and an input chooses between them."""

from bisect_ort.graph.branches import resolved
from bisect_ort.probe import Problem
from bisect_ort.tensors.store import Store, Tensor


def in_the_branch_of(problem: Problem, run: int, store: Store) -> Problem:
    """The runs that take the same branch as this one, with its nodes in the place of the If."""
    graph, taken = problem.graph, {}
    runs = list(problem.runs)
    for name, node in graph.nodes.items():
        condition = problem.runs[run].get(node.input[0]) if node.op_type == "If" else None
        if isinstance(condition, Tensor):
            taken[name] = "then_branch" if store.get(condition).any() else "else_branch"
            runs = [other for other in runs if problem.runs[other][node.input[0]] == condition]
    return problem.only(runs).of(resolved(graph, taken)) if taken else problem
