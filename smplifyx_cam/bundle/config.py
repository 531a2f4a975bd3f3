"""The bundle's stages and weights, as fitting_configs/mtp.yaml and views.yaml state them."""

from pathlib import Path
from typing import Literal

from pydantic import Field, TypeAdapter

from smplifyx_cam.fitting.config import (
    KeypointNoise,
    NonNegative,
    Positive,
    Settings,
    Steps,
    config_path,
    parse_settings,
)


class BundleStage(Settings):
    free: tuple[Literal["pose", "shape", "cameras", "focal"], ...]
    """Where each body stands and which way it faces is always free. What is calibrated never is."""
    steps: Steps
    tolerance: Positive = 1e-4
    """The stage ends when a step changes the energy by less than this for each keypoint."""
    noise_scale: Positive = 1.0
    tail_dof: Positive = 4.0
    learn_noise: bool = False
    """First measure each keypoint's noise from what the last stage left."""
    prior_scale: Positive = 1.0
    clip_prior_scale: Positive = 1.0
    """On top of that, for the poses of a clip that several views show: they need not settle cameras or shape."""
    prior_floor: NonNegative = 0.0
    """Independent freedom on top of the start's prior, as a share of each joint's range."""
    joint_limit_sigma_deg: Positive | None = None
    from_presented: bool = False
    """Begin at the presented pose, where there is one."""
    contact_rounds: Steps = 0
    """Run this often with the contact terms, finding the touching places anew each time."""


class BundleConfig(Settings):
    keypoints: KeypointNoise
    independent_sightings: Positive
    """A detector's errors repeat from frame to frame, so more sightings than this do not outweigh the priors."""
    placement_sightings: Positive | None = None
    """The same for the keypoints' placements on the body, which are there to take up those errors."""
    height_sigma_m: Positive
    mass_sigma_kg: Positive = 0.2
    presented_sigma_deg: Positive = 10.0
    learned_slack_deg: NonNegative = 0.0
    """Loosens the learned prior: at the wrists, and at every joint where there is a presented pose."""
    hand_sigma_deg: Positive = 15.0
    """How far each finger joint may be from the presented hand, or else from a relaxed one."""
    start: tuple[BundleStage, ...] = Field(min_length=1)
    """Good enough to tell gravity, swapped sides and misfits by."""
    stages: tuple[BundleStage, ...] = Field(min_length=1)


_BUNDLE_CONFIG = TypeAdapter(BundleConfig)


def load_bundle_config(config: BundleConfig | str | Path) -> BundleConfig:
    if isinstance(config, BundleConfig):
        return config
    path = config_path(config)
    return parse_settings(path.read_bytes(), path.name, _BUNDLE_CONFIG)
