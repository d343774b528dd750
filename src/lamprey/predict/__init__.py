"""Calls new reads: one pass scores their sites, and a second writes the outputs."""
