from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real evaluation data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the evaluation data is absent")
    return SHARED_DATA
