"""A simulated aa-tRNA-seq experiment, for the demo and the tests."""
