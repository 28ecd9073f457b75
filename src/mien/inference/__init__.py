"""Model files, run by ONNX Runtime."""
