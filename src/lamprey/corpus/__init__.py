"""Stored chunks, their table and their split."""
