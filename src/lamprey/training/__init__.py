"""Trains one arm on one comparison. The only package that imports torch."""
