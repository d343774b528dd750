from pathlib import Path

from lamprey.corpus.fates import GROUP, MEANING

COUNTS_AS = {"left_out": "left out", "failure": "a failure"}


def test_the_manual_lists_every_fate_in_order():
    rows = [
        f"| `{name}` | {COUNTS_AS.get(group, 'attempted')} | {MEANING[name]} |"
        for name, group in GROUP.items()
    ]
    assert "\n".join(rows) in (Path(__file__).parents[2] / "docs/dorado.md").read_text("utf-8")
