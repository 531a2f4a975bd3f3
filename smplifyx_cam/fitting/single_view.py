"""`fit_keypoints`: a body for each set of keypoints, under its own camera."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from smplifyx_cam.body.kinematics import Rig, rig_for
from smplifyx_cam.body.model import BETAS, Body
from smplifyx_cam.contact.spheres import spheres_of
from smplifyx_cam.devices import choose_device, in_batches
from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits, Status
from smplifyx_cam.fitting.collisions import untangled
from smplifyx_cam.fitting.config import FitConfig, MeshConfig, load_config, part_of
from smplifyx_cam.fitting.hands_and_face import (
    assembled,
    fit_part,
    guiding_terms,
    joints_with,
    met,
    parts_in,
    without_parts,
)
from smplifyx_cam.fitting.observations import Observed, Sighting
from smplifyx_cam.fitting.quality import evidence, expected_error_m, quality_of
from smplifyx_cam.fitting.reference import MESHES_AT_ONCE, run_adam
from smplifyx_cam.fitting.rows import blank_fits, body_rows, observed_joints, points_on, to_world
from smplifyx_cam.fitting.stages import Solution, last_terms, reprojection, run_stages, with_free_pose
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.checks import as_keypoints
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import COCO17, point_names, take_points
from smplifyx_cam.model_store import load_body
from smplifyx_cam.priors.parts import Part
from smplifyx_cam.priors.pose import LEARNED, PosePrior, load_prior
from smplifyx_cam.solver.problem import Prior
from smplifyx_cam.solver.terms import Bodies, Term
from smplifyx_cam.start.given import GivenStarts, recentred
from smplifyx_cam.start.guess import KnownShape, guess, prior_from

MIN_KEYPOINTS = 4
_MIN_BOX_PX = 2.0
# On a CPU a chunk's tensors should stay in the cache; a GPU wants as many people as it can hold.
_CHUNK = {"cpu": 384, "cuda": 65_536}


@dataclass(frozen=True)
class Subjects:
    """Checked inputs, a row per person."""

    keypoints: NDArray
    camera: Camera
    camera_sigma_deg: NDArray
    known: KnownShape = KnownShape()  # noqa: RUF009
    starts: GivenStarts | None = None

    def __getitem__(self, rows: NDArray) -> Subjects:
        starts = None if self.starts is None else self.starts[rows]
        return Subjects(
            self.keypoints[rows], self.camera[rows], self.camera_sigma_deg[rows], self.known[rows], starts
        )

    def sighting(self, layout: str, device: torch.device) -> Sighting:
        gravity_sigma = np.radians(np.sqrt(np.square(self.camera_sigma_deg[:, :2]).mean(1)))
        return Sighting(self.keypoints, point_names(layout), self.camera, gravity_sigma, device)


def keypoint_status(keypoints: NDArray, layout: str) -> NDArray:
    """For cleaned keypoints (..., K, 3): "ok" where there is enough to fit, or else the reason."""
    main = take_points(keypoints, point_names(layout), COCO17)
    seen = (main[..., 2] > 0).sum(-1)
    problems = {
        Status.NO_KEYPOINTS: seen == 0,
        Status.TOO_FEW_KEYPOINTS: seen < MIN_KEYPOINTS,
        Status.COINCIDENT_KEYPOINTS: boxes_around(main)[..., 2:].max(-1) < _MIN_BOX_PX,
    }
    return np.select(list(problems.values()), [status.value for status in problems], Status.OK.value)


@dataclass(frozen=True)
class _Outcome:
    bodies: Bodies
    parts: dict[Part, NDArray]
    """The hands and the face whose joints those bodies have, each with whose was fitted."""
    judged: Solution
    """As the body's own stages left it."""


@dataclass(frozen=True)
class Fitter:
    """One body, config and device, for any number of batches."""

    body: Body
    config: FitConfig
    device: torch.device
    collisions: bool = False
    prior: PosePrior | None = None

    @classmethod
    def load(
        cls,
        body: Body | str | Path | None = None,
        config: FitConfig | str | Path = "default",
        device: str | torch.device | None = None,
        collisions: bool = False,
        prior: str | Path | None = None,
    ) -> Fitter:
        return cls(load_body(body), load_config(config), choose_device(device), collisions, load_prior(prior))

    @property
    def prior_name(self) -> str:
        return self.prior.name if self.prior else LEARNED

    @cached_property
    def prior_terms(self) -> list[Term]:
        if self.prior is None:
            return []
        own = self.config.own_prior
        decoded_sigma_rad = np.radians(own.decoded_sigma_deg).item()
        return [self.prior.term(self.body, self.device, own.weight / own.noise_px, decoded_sigma_rad)]

    @property
    def chunk(self) -> int:
        return MESHES_AT_ONCE if isinstance(self.config, MeshConfig) else _CHUNK.get(self.device.type, 4096)

    def fitted_points(self, layout: str) -> tuple[str, ...]:
        """The layout's points that the body has and the config gives a noise for."""
        listed = self.config.keypoints.sigma_m
        names = tuple(name for name in points_on(self.body, layout) if part_of(name) in listed)
        if not names:
            raise InputError(f"The config's keypoints.sigma_m lists none of the points of {layout}.")
        return names

    def fit(self, subjects: Subjects, layout: str) -> Fits:
        status = keypoint_status(subjects.keypoints, layout)
        fits = blank_fits(self.body, layout, subjects.keypoints, subjects.camera, status).with_arrays(
            camera_sigma_deg=subjects.camera_sigma_deg.astype(np.float32),
            scale_source=np.full(len(status), subjects.known.source),
        )
        if subjects.starts is not None:
            fits = fits.with_arrays(start_source=subjects.starts.source)
        done = in_batches(
            lambda rows: self.fit_chunk(subjects[rows], layout), np.flatnonzero(fits.ok), self.chunk
        )
        for rows, (solved, arrays) in done:
            fits.status[rows[~solved]] = Status.NO_SOLUTION.value
            for key in arrays.keys() & fits.keys():
                fits[key][rows[solved]] = arrays[key] if solved.all() else arrays[key][solved]
        return fits

    @torch.no_grad()
    def fit_chunk(self, subjects: Subjects, layout: str) -> tuple[NDArray, dict[str, NDArray]]:
        """Who was solved, and everybody's arrays."""
        body, config, names = self.body, self.config, self.fitted_points(layout)
        sighting = subjects.sighting(layout, self.device)
        observed, rig = sighting.observed(names), rig_for(body, names, self.device)
        start, disagreement = guess(sighting.view)
        start_betas = None
        if subjects.starts is not None:
            rotations, start_betas = subjects.starts.in_view(sighting.R_cam_view)
            start = recentred(start, rotations, subjects.starts.error_share)
        prior = prior_from(start, sighting.view, body, subjects.known, start_betas)
        outcome = self._solve(sighting, rig, observed, prior)

        data = reprojection(rig, observed, observed.sigma_px(config.keypoints, -prior.mean.origin[2]))
        signs = evidence(data, observed, sighting.view, start, disagreement, outcome.judged)
        world = to_world(
            outcome.bodies, sighting.view.R_world_view, sighting.tensor(subjects.camera.position.T)
        )
        error_m = expected_error_m(signs).cpu().numpy()
        seen = observed_joints(body, names, (observed.confidence > 0).T.cpu().numpy())
        for part, who in outcome.parts.items():
            points = take_points(subjects.keypoints, sighting.names, part.points)
            seen |= observed_joints(body, part.points, (points[..., 2] > 0) & who[:, None])
        arrays = body_rows(body, layout, world, joints_with(body, list(outcome.parts))) | {
            "observed": seen,
            "expected_error_m": error_m,
            "quality": quality_of(error_m),
            "evidence": signs.T.cpu().numpy(),
        }
        in_front = (outcome.bodies.origin[2] < 0).cpu().numpy()
        return in_front & np.isfinite(error_m) & np.isfinite(arrays["joints"]).all((1, 2)), arrays

    def _solve(self, sighting: Sighting, rig: Rig, observed: Observed, learned: Prior) -> _Outcome:
        """The body's stages; then each hand and the face, and the body to meet them; then collisions."""
        body, config, shared = self.body, self.config, self.prior_terms
        shown, alone = parts_in(config, body, sighting), self.prior is not None and self.prior.alone
        prior = with_free_pose(learned) if alone else learned
        if isinstance(config, MeshConfig):
            bodies = run_adam(config, body, sighting, observed, prior, shown, shared)
            return _Outcome(bodies, shown, Solution.at(learned, without_parts(bodies)))
        if alone:
            first = [s.model_copy(update={"steps": config.own_prior.alone_steps}) for s in config.stages[:1]]
            config = config.model_copy(update={"stages": (*first, *config.stages[1:])})
        judged = solution = run_stages(config, rig, observed, prior, shared)
        if alone:  # the judge of quality knows only the learned prior
            judged = Solution.at(replace(learned, mean=solution.bodies), solution.bodies)

        parts = [fit_part(config, body, part, sighting, solution.bodies, who) for part, who in shown.items()]
        collisions = config.collisions if self.collisions else None
        terms = [*last_terms(config, rig, observed, solution), *shared] if parts or collisions else []
        if parts:
            terms += guiding_terms(config, body, sighting, parts)
            solution = met(parts, terms, solution, config.meeting_steps)
        if collisions:
            solution = untangled(collisions, spheres_of(body, self.device), terms, solution)
        fitted = {fit.part: fit.fitted.cpu().numpy() for fit in parts}
        return _Outcome(assembled(solution.bodies, parts), fitted, judged)


def _as_numpy(values: ArrayLike | Tensor) -> ArrayLike:
    return values.detach().float().cpu().numpy() if isinstance(values, Tensor) else values


def _per_person(name: str, values: ArrayLike | Tensor, shape: tuple[int, ...]) -> NDArray:
    array = np.asarray(_as_numpy(values), float)
    if array.shape not in (shape, shape[1:], (1, *shape[1:])) or not np.isfinite(array).all():
        raise InputError(f"{name} must be finite numbers of shape {shape[1:]} or {shape}; got {array.shape}.")
    return np.broadcast_to(array, shape)


def known_shape(count: int, betas: ArrayLike | Tensor | None, height_m: ArrayLike | None) -> KnownShape:
    if betas is not None and height_m is not None:
        raise InputError("Give the betas or the height, not both: the betas already fix the height.")
    if betas is not None:
        return KnownShape(betas=_per_person("betas", betas, (count, BETAS)))
    if height_m is None:
        return KnownShape()
    heights = _per_person("The height", height_m, (count,))
    if (odd := heights[(heights < 0.5) | (heights > 2.6)]).size:
        raise InputError(f"A height of {odd[0]:g} is no person's: give it in metres, such as 1.78.")
    return KnownShape(height_m=heights)


def fit_keypoints(
    keypoints: ArrayLike | Tensor,
    camera: Camera,
    layout: str = "coco17",
    *,
    body: Body | str | Path | None = None,
    config: FitConfig | str | Path = "default",
    device: str | torch.device | None = None,
    camera_sigma_deg: ArrayLike = (0.0, 0.0, 0.0),
    betas: ArrayLike | Tensor | None = None,
    height_m: ArrayLike | None = None,
    collisions: bool = False,
    prior: str | Path | None = None,
) -> Fits:
    """Fit a body to each person's keypoints (N, K, 3): x, y in pixels and a confidence, 0 or NaN if unseen.

    `camera` is one camera or one per person, and `camera_sigma_deg` how far its pitch, roll and field of view
    may be off. `betas` or `height_m`, one or per person, is held fixed. People do not affect one another;
    one who cannot be fitted gets a `status` that says why.

    Hands and face are fitted where the layout has their points. `collisions` takes limbs out of the body.
    `prior` is "learned", or "gmm", "vposer" or such a file to join it; add ":alone" to replace it instead.
    By default an installed one joins.
    """
    points = as_keypoints(_as_numpy(keypoints), layout)
    if points.ndim > 3:
        raise InputError(f"Keypoints must be (people, points, 3); got {points.shape}.")
    points = points.reshape(-1, *points.shape[-2:])
    count = len(points)
    if camera.shape not in ((), (1,), (count,)):
        raise InputError(
            f"There are {count} people but cameras of shape {camera.shape}; give one, or one each."
        )
    subjects = Subjects(
        points,
        camera.broadcast_to((count,)),
        _per_person("camera_sigma_deg", camera_sigma_deg, (count, 3)),
        known_shape(count, betas, height_m),
    )
    return Fitter.load(body, config, device, collisions, prior).fit(subjects, layout)
