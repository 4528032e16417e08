"""An export against its PyTorch module."""
