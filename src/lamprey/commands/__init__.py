"""One module a command: its `Options`, an `EXAMPLE` and `run`."""
