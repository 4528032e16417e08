"""The one mechanism: a problem, the oracle that runs it, and the scene that turns a plan into a problem."""
