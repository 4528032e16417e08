"""Two models in place of two targets: what a converter, a quantizer or a simplifier changed."""
