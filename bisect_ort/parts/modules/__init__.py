"""The modules of a PyTorch model, as the parts of its export."""
