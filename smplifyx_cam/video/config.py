"""The weights and stages of a video's fit, as fitting_configs/video.yaml states them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from smplifyx_cam.errors import InputError
from smplifyx_cam.fitting.config import (
    LandmarkConfig,
    NonNegative,
    Positive,
    Settings,
    Steps,
    config_path,
    load_config,
    parse_settings,
)


class MotionStage(Settings):
    steps: Steps
    tolerance: Positive = 0.01
    """The stage ends when a step changes the energy by less than this for each frame."""
    acceleration_m_s2: Positive
    """Of the limb and head keypoints, as a standard deviation at 30 frames a second."""
    turning_rad_s2: Positive
    """The same for each joint's angular acceleration."""
    give_way: NonNegative = 0.0
    """Both widen by this many times the acceleration that the last stage found thereabouts."""


class VideoConfig(Settings):
    frames: str = "default"
    """The config that gives each frame's start, and the keypoints' noise."""
    stages: tuple[MotionStage, ...]
    prior_scale: Positive
    """Widens each frame's pose prior, whose errors repeat from frame to frame."""
    bridged_prior_scale: Positive
    moving_camera_scale: Positive
    """Widens the accelerations under a camera that moves, since they then include its own."""
    longest_bridge_s: NonNegative
    parts_smoothing_s: Positive
    """The Gaussian that fingers, jaw and expression are averaged over."""
    window_frames: Annotated[int, Field(ge=32, le=4096)]
    look_ahead_s: Annotated[float, Field(ge=0, le=10)]
    """Each window is solved this much further than it is kept."""

    @property
    def frame_config(self) -> LandmarkConfig:
        config = load_config(self.frames)
        if not isinstance(config, LandmarkConfig):
            raise InputError(f"A video's frames need a config with `solver: lm`, which {self.frames} is not.")
        return config


_VIDEO_CONFIG = TypeAdapter(VideoConfig)


def load_video_config(config: VideoConfig | str | Path = "default") -> VideoConfig:
    if isinstance(config, VideoConfig):
        return config
    path = config_path("video" if config == "default" else config)
    try:
        return parse_settings(path.read_bytes(), path.name, _VIDEO_CONFIG)
    except InputError as error:
        raise InputError(f"{error} A video's config has the keys of video.yaml.") from None
