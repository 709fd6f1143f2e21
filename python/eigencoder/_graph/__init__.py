"""Small static graphs, which every backend compiles and which export to ONNX."""
