"""What every package may use: arrays, messages, text tables, safe writes and the Rust extension."""
