"""The network that acts, its file, and its ONNX graph."""
