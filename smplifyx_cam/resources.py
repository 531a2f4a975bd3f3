"""Where shipped files and the user's installed models are."""

import os
from pathlib import Path

from platformdirs import user_data_path

_PACKAGE = Path(__file__).parent
# A wheel carries the two data folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "assets").is_dir() else _PACKAGE.parent
ASSETS = _ROOT / "assets"
FITTING_CONFIGS = _ROOT / "fitting_configs"


def models_home() -> Path:
    """The folder of installed and downloaded models. It may not exist yet."""
    return Path(os.environ.get("SMPLIFYX_CAM_HOME") or user_data_path("smplifyx-cam")).expanduser()
