"""From trained arms to one ONNX model, and running it. Nothing here imports torch."""
