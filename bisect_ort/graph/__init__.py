"""ONNX surgery. RunValues nothing, and never changes the model it is given."""
