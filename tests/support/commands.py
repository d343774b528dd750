"""Runs lamprey's commands."""

import subprocess
import sys

from lamprey.cli import run_command


def lamprey(*words):
    """In this process, which is quick. An expected error is raised as `LampreyError`."""
    run_command([str(word) for word in words])


def command_line(*words):
    return [sys.executable, "-m", "lamprey", *map(str, words)]


def lamprey_process(*words, **options):
    """As a user would, for tests of exit codes, messages and signals."""
    return subprocess.run(command_line(*words), capture_output=True, text=True, **options)
