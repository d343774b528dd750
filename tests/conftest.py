import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of public reads that are too large to keep in the repository."""
    folder = os.environ.get("LAMPREY_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("LAMPREY_TEST_DATA names no folder of real reads")
    return Path(folder).resolve()
