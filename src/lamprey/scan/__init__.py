"""Finds where the signal of two classes differs, without a motif, a table or training."""
