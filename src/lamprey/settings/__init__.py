"""Every setting, defined once. Flags, the config schema and its reference derive from these."""
