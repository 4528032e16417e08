"""The oracle and the method, a file a step. Prints nothing and knows no provider by name."""
