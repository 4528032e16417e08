"""Reading, storing and comparing tensors."""
