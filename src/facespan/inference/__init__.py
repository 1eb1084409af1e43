"""ONNX Runtime sessions, model files and graph optimization."""
