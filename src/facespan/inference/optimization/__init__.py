"""Graph optimization: make models accept uint8 RGB input and run faster.

This package and `onnx` are imported only on a cache miss; `facespan.inference.session` caches the
results.
"""
