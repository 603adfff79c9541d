import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Finds a file of the real cohorts and their references, which are not in the repository."""
    root = Path(os.environ.get("JAXGROWTH_SHARED", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is not in {root}; set JAXGROWTH_SHARED to the folder that has it")
        return root / name

    return find
