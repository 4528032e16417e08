"""Two models: the parts are the regions that a converter, a quantizer or a simplifier may have changed."""
