"""Which evidence an estimate draws on. Apart from the rest, so that `--help` can list it without NumPy."""

from enum import StrEnum


class CameraMethod(StrEnum):
    """Each method also uses what the user gave, the photo's metadata and the prior."""

    AUTO = "auto"
    """Lines, and CamCalib once its checkpoint is installed."""
    LINES = "lines"
    CAMCALIB = "camcalib"
    METADATA = "metadata"
    """The pixels are not looked at."""
