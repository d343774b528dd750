"""The speed benchmark still runs. No time is judged here."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import simulated

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "speed.py"


@pytest.mark.slow
def test_the_rows_that_need_no_peer_run_on_any_reads(tmp_path):
    folder = simulated.experiment(reads=20)
    inputs = "--rna", folder / "ala_1.pod5", folder / "ala_1.bam", "--levels", folder / "levels.txt"
    sizes = "--rna-copies=2", "--merge-gb=0.001", "--repeats=1"
    rows = "--only", "refine", "bam-filter", "merge", "dna"
    command = sys.executable, SCRIPT, "--work", tmp_path, *inputs, *sizes, *rows
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for part in ("| prepare RNA, refined: ", "| pod5 filter: ", "| cp: ", "needs --dna"):
        assert part in done.stdout
