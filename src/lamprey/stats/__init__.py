"""Statistics: arrays in, numbers out, and no files."""
