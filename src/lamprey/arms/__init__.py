"""An arm: its rows and inputs, its model's fit, its ONNX graph, and its stored records."""
