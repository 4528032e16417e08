"""Pure search algorithms over a three-valued predicate."""
