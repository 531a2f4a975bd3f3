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


class LandmarkConfig(Settings):
    """Levenberg-Marquardt on the landmarks alone."""

    solver: Literal["lm"]
    keypoints: KeypointNoise
    stages: tuple[Stage, ...]


class AdamStage(Settings):
    steps: Steps
    step_size: Positive
    free: tuple[Literal["global_orient", "transl", "body_pose", "betas"], ...] = Field(min_length=1)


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
    except yaml.YAMLError as error:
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
