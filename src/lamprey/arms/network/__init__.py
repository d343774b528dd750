"""Trains a neural network. Only this package imports torch."""
