import os
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from smplifyx_cam.body.files import open_body
from tools.stand_ins import stand_in

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# The user's own models must not decide a test's result. The built-in detector is downloaded here once.
os.environ["SMPLIFYX_CAM_HOME"] = str(user_cache_path("smplifyx-cam-tests"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real evaluation data, which is not part of the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the evaluation data is absent")
    return SHARED_DATA


@pytest.fixture(scope="session", params=["open", "smpl", "smplh", "smplx"])
def any_body(request):
    return open_body() if request.param == "open" else stand_in(request.param)
