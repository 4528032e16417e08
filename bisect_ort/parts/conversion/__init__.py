"""`--convert`: the nodes that a converter must leave in float32, found by converting again and again."""
