"""Compares the summaries of called samples."""
