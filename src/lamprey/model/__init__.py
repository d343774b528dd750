"""Opens and runs a model file."""
