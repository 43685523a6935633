import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def reference():
    """Return a function that loads a named data set and R's results for it."""
    expected = json.loads((DATA / "expected.json").read_text())
    return lambda name: (pd.read_csv(DATA / f"{name}.csv"), expected[name])
