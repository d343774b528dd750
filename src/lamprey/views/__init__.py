"""Chunks as an arm sees them: cut to its view, perhaps augmented, then encoded. No torch."""
