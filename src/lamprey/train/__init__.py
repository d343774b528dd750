"""The stages from a corpus to a model file: train, select, calibrate, evaluate and export."""
