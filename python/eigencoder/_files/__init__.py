"""Model files and ONNX. Both know an estimator only by its parameters, state and graph."""
