"""Runs the code that the docs show."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def python_code(page):
    """All of a page's Python blocks, end to end."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S))


def run_python(page):
    """Returns the names that the page defines."""
    names = {}
    exec(compile(python_code(page), page, "exec"), names)
    return names
