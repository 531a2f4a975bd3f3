"""Stages and weights as data: the files of fitting_configs/, checked on load."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from smplifyx_cam.errors import InputError
from smplifyx_cam.layouts import LAYOUTS
from smplifyx_cam.resources import FITTING_CONFIGS

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Steps = Annotated[int, Field(ge=0, le=10_000)]
T = TypeVar("T")


def part_of(point: str) -> str:
    """A keypoint's name without its side."""
    return point.removeprefix("left_").removeprefix("right_")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class KeypointNoise(Settings):
    sigma_m: dict[str, Positive] = Field(min_length=1)
    """How far a sure keypoint may be off, in metres at the person. Points that are not listed are not fitted."""
    sigma_px: NonNegative
    """Added to that, since no keypoint is finer than the pixels."""
    confidence_power: NonNegative
    """The noise grows as confidence to minus this power."""

    @field_validator("sigma_m")
    @classmethod
    def _known_points(cls, sigma_m: dict[str, float]) -> dict[str, float]:
        known = {part_of(name) for names in LAYOUTS.values() for name in names}
        if unknown := sorted(set(sigma_m) - known):
            raise ValueError(f"{unknown[0]!r} is not a keypoint")
        return sigma_m


class Stage(Settings):
    steps: Steps
    tolerance: Positive = 0.05
    """A person stops when a step changes their energy by less."""
    only_above: NonNegative | None = None
    """Run only for people whose mean reprojection error exceeds this share of their keypoints' box."""
    noise_scale: Positive = 1.0
    tail_dof: Positive = 4.0
    """Degrees of freedom of the keypoints' Student t. Fewer forgive outliers sooner."""
    prior_scale: Positive = 1.0
    prior_floor: NonNegative = 0.0
    """Independent freedom on top of the prior, as a share of each joint's range over all poses."""
    joint_limit_sigma_deg: Positive | None = None
    """How far knees and elbows may bend backwards. None leaves that to the prior."""


class PartPoints(Settings):
    """The keypoints of a hand or of the face."""

    sigma_m: Positive
    rough_sigma_m: Positive
    """For the wrist, the thumb's base and the face's outline."""
    least_confidence: NonNegative
    least_points: Annotated[int, Field(ge=4)]
    least_px: Positive
    """A part is fitted when so many points of that confidence span this many pixels."""


Degrees = tuple[Positive, Positive, Positive]
Angle = Annotated[float, Field(ge=-150, le=150)]


class PartStage(PartPoints):
    """Angles are about canonical axes: x runs along the left arm, y up and z forward."""

    root_sigma_deg: Degrees
    shift_sigma_m: Positive
    size_sigma: Positive
    """How far the body's stages may have left the part's orientation, place and relative size."""
    starts_deg: tuple[tuple[Angle, Angle, Angle], ...] = Field(min_length=1)
    """Turns of the root to search from, mirrored for the right hand. The best goes on."""
    search_steps: Steps
    search_noise_scale: Positive
    steps: Steps
    most_error: Positive
    """A part whose mean miss exceeds this share of its box stays relaxed."""
    facing_sigma_deg: Positive
    anchor_sigma_m: Positive
    """How closely the body then follows the part's orientation, and its knuckles or its nose and eyes."""
    freed_deg: dict[
        Literal["shoulder", "elbow", "wrist", "neck", "head"], tuple[NonNegative, NonNegative, NonNegative]
    ]
    """The freedom that these joints gain for that, on top of the prior."""


class Collisions(Settings):
    only_above_m: Positive
    """Run only for people in whom two spheres overlap by more."""
    allowed_m: NonNegative
    sigma_m: Positive
    """Of the overlap beyond what is allowed."""
    pairs: Annotated[int, Field(ge=1, le=64)]
    """How many pairs of spheres are kept apart at once. They are chosen anew in each round."""
    rounds: Steps
    steps: Steps
    tolerance: Positive = 0.3


class OwnPrior(Settings):
    """For SMPLify's mixture or VPoser, where one is installed or asked for."""

    weight: Positive = 4.78
    """As in SMPLify-X's configs. This is their last stage's."""
    noise_px: Positive = 7.0
    """Its data term is in pixels of a picture 1000 high, and ours in standard deviations: this is one, there."""
    alone_steps: Steps = 20
    """Where it replaces the learned prior, the first stage takes this many steps."""
    decoded_sigma_deg: Positive = 5.0
    """And a pose may lie this far from VPoser's decoding of it."""


class LandmarkConfig(Settings):
    """Levenberg-Marquardt on the landmarks alone."""

    solver: Literal["lm"]
    keypoints: KeypointNoise
    stages: tuple[Stage, ...]
    hands: PartStage | None = None
    face: PartStage | None = None
    meeting_steps: Steps = 5
    """Of the stage that brings the body to its fitted hands and face."""
    collisions: Collisions | None = None
    own_prior: OwnPrior = OwnPrior()


class AdamStage(Settings):
    steps: Steps
    step_size: Positive
    free: tuple[Literal["global_orient", "transl", "body_pose", "betas", "hands_and_face"], ...] = Field(
        min_length=1
    )


class MeshConfig(Settings):
    """Adam through the whole mesh, as in the paper."""

    solver: Literal["adam"]
    keypoints: KeypointNoise
    stages: tuple[AdamStage, ...]
    robust_sigmas: Positive
    """The Geman-McClure scale, in standard deviations of the keypoint."""
    pose_weight: NonNegative
    betas_weight: NonNegative
    joint_limit_sigma_deg: Positive
    hands: PartPoints | None = None
    face: PartPoints | None = None
    part_sigma_deg: Positive = 30.0
    """Of each finger joint and the jaw, about the relaxed pose."""
    own_prior: OwnPrior = OwnPrior()


FitConfig = LandmarkConfig | MeshConfig
_FIT_CONFIG: TypeAdapter[FitConfig] = TypeAdapter(Annotated[FitConfig, Field(discriminator="solver")])


def config_path(config: str | Path) -> Path:
    """A shipped config by name, or the user's own file."""
    shipped = {path.stem: path for path in FITTING_CONFIGS.glob("*.yaml")}
    path = shipped.get(str(config), Path(config))
    if not path.is_file():
        raise InputError(
            f"The config {str(config)!r} is neither a file nor one of {', '.join(sorted(shipped))}."
        )
    return path


@lru_cache(maxsize=16)
def parse_settings(text: bytes, name: str, kind: TypeAdapter[T]) -> T:
    try:
        return kind.validate_python(yaml.safe_load(text))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        # A misspelt key shows up twice: as unknown, and as missing. The first is the more helpful.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = ".".join(str(step) for step in first["loc"] if step not in ("lm", "adam"))
        raise InputError(f"{name}: {where or 'the top level'}: {first['msg']}.") from None


def load_config(config: FitConfig | str | Path = "default") -> FitConfig:
    if isinstance(config, LandmarkConfig | MeshConfig):
        return config
    path = config_path(config)
    return parse_settings(path.read_bytes(), path.name, _FIT_CONFIG)
