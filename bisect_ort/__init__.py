"""Find the node that makes an ONNX model wrong, fail or crash on one runtime, and prove it."""
