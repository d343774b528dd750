"""Turns trained arms into one model file. Nothing here imports torch."""
