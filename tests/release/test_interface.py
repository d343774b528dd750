import tomllib
from pathlib import Path

from support import interface

import lamprey

ROOT = Path(__file__).parents[2]


def test_no_promised_name_is_gone_or_changed():
    promised = interface.SNAPSHOT.read_text().splitlines()
    assert sorted(set(promised) - set(interface.current_lines())) == []


def test_every_new_name_is_promised_on_purpose():
    new = set(interface.current_lines()) - set(interface.SNAPSHOT.read_text().splitlines())
    assert sorted(new) == [], "if these are here to stay, run `python tests/release/renew.py`"


def test_the_package_and_the_crates_state_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    crates = tomllib.loads((ROOT / "rust/Cargo.toml").read_text())["workspace"]["package"]
    assert lamprey.__version__ == project["version"] == crates["version"]
