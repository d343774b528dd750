"""Learns or imports the level table."""
