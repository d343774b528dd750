"""Scores any classifier on labelled rows, and judges it."""
