"""ONNX surgery. Runs nothing, and never changes the model it is given."""
