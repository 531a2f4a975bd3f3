"""Fingers, jaw and expression. Each part is fitted alone, and then the body is brought to meet it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from smplifyx_cam.body.folding import SHAPE
from smplifyx_cam.body.kinematics import MAIN_JOINTS, rig_for
from smplifyx_cam.body.model import EXPRESSIONS, Body
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.fitting.config import (
    FitConfig,
    KeypointNoise,
    LandmarkConfig,
    PartPoints,
    PartStage,
    part_of,
)
from smplifyx_cam.fitting.observations import Sighting
from smplifyx_cam.fitting.stages import Solution, reprojection
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import take_points
from smplifyx_cam.priors.parts import FACE, Part, PartModel, chain_to, part_model, parts_of
from smplifyx_cam.solver.batch import put, take
from smplifyx_cam.solver.problem import Linearisation, Prior, solve
from smplifyx_cam.solver.terms import Bodies, Term
from smplifyx_cam.solver.turn_terms import Orientations

# A part that lands this many standard deviations from where the body has it is somebody else's, or nothing.
_STRAY_SIGMAS = 4.0
_SEARCH_DOF = 30.0


def usable(part: Part, settings: PartPoints, sighting: Sighting) -> NDArray:
    """(B,): whose part has enough sure points, spread over enough pixels, to mean something."""
    points = take_points(sighting.keypoints, sighting.names, part.points)
    points[..., 2] *= points[..., 2] >= settings.least_confidence
    enough = (points[..., 2] > 0).sum(1) >= settings.least_points
    return enough & (boxes_around(points)[:, 2:].max(1) >= settings.least_px)


def parts_in(config: FitConfig, body: Body, sighting: Sighting) -> dict[Part, NDArray]:
    """The parts that the config fits and that somebody shows, each with who does."""
    shown = {}
    for part in parts_of(body):
        settings = config.face if part is FACE else config.hands
        if settings and part.points[-1] in sighting.names and (who := usable(part, settings, sighting)).any():
            shown[part] = who
    return shown


def part_noise(config: FitConfig, part: Part, sigma_m: float | None = None) -> KeypointNoise:
    settings = config.face if part is FACE else config.hands
    assert settings is not None
    sigmas = {
        n: sigma_m or (settings.rough_sigma_m if n in part.rough else settings.sigma_m) for n in part.points
    }
    return config.keypoints.model_copy(update={"sigma_m": {part_of(n): s for n, s in sigmas.items()}})


@dataclass(frozen=True)
class FittedPart:
    part: Part
    settings: PartStage
    bodies: Bodies
    """For everybody, and relaxed for those whose part was not fitted."""
    fitted: Tensor
    """(B,)."""


def _relaxed(body: Body, part: Part, model: PartModel, bodies: Bodies) -> Bodies:
    """The part where these bodies hold it."""
    rig = rig_for(body, (f"joint:{part.root}",), bodies.origin.device)
    root = rig.world_rotations(bodies.rotations)[JOINT[part.root]]
    return Bodies(
        torch.cat([root[None], model.relaxed.expand(-1, 3, 3, root.shape[-1])]),
        pad(bodies.shape, (0, 0, 0, model.rig.shapes - SHAPE)),
        rig.pose(bodies.rotations, bodies.shape).points[0] + bodies.origin,
    )


def _prior(model: PartModel, settings: PartStage, mean: Bodies) -> Prior:
    """The last factor slides the part along its ray, which is all that its size in the picture can tell."""
    root = mean.origin.new_tensor(settings.root_sigma_deg).deg2rad()
    sigma = torch.cat([root, model.sigma, torch.full_like(root, settings.shift_sigma_m)])
    factors = pad(model.factors, (0, 1, 3, 3))[..., None].repeat(1, 1, mean.origin.shape[-1])
    factors[-3:, -1] = settings.size_sigma * mean.origin
    return Prior(mean, sigma[:, None].expand_as(factors[:, 0]), factors, model.shape_axes)


def fit_part(
    config: LandmarkConfig, body: Body, part: Part, sighting: Sighting, bodies: Bodies, who: NDArray
) -> FittedPart:
    settings, device = config.face if part is FACE else config.hands, sighting.device
    assert settings is not None
    model, people = part_model(body, part, device), torch.tensor(np.flatnonzero(who), device=device)
    relaxed = _relaxed(body, part, model, bodies)
    prior, observed = (
        _prior(model, settings, take(relaxed, people)),
        take(sighting.observed(part.points), people),
    )
    sigma_px = observed.sigma_px(part_noise(config, part), -prior.mean.origin[2])

    # A flat hand looks the same tilted towards the camera or away, so several starts are tried.
    turns = sigma_px.new_tensor(settings.starts_deg).deg2rad().T
    if part.root.startswith("right"):
        turns[1:] *= -1
    gibbs = bl.matrix_to_gibbs(bl.rotvec_to_matrix(turns))
    starts = pad(gibbs / prior.sigma[:3, :1], (0, 0, 0, prior.unknowns - 3))
    coarse = reprojection(model.rig, observed, settings.search_noise_scale * sigma_px, _SEARCH_DOF)
    tries = torch.arange(starts.shape[1] * len(people), device=device)
    found, energies = [], []
    for columns in tries.split(384) if tries.is_cpu else [tries]:
        person = columns % len(people)
        own, data = take(prior, person), take(coarse, person)
        found.append(solve(own, [data], starts[:, columns // len(people)], settings.search_steps, 0.05))
        energies.append(Linearisation(own, [data, model.limits], found[-1]).energy)
    best = torch.cat(energies).nan_to_num(torch.inf).view(-1, len(people)).argmin(0)
    z = torch.cat(found, 1)[:, best * len(people) + tries[: len(people)]]
    z = solve(prior, [reprojection(model.rig, observed, sigma_px), model.limits], z, settings.steps, 0.05)

    solved, placing = prior.bodies(z)[0], torch.cat([z[len(prior.sigma) - 3 : len(prior.sigma)], z[-1:]])
    kept = (observed.relative_error(model.rig, solved) < settings.most_error) & (
        placing.square().sum(0) < _STRAY_SIGMAS**2
    )
    fitted = torch.zeros(len(who), dtype=torch.bool, device=device).index_fill_(0, people[kept], True)
    return FittedPart(part, settings, put(relaxed, people[kept], take(solved, kept)), fitted)


def guiding_terms(
    config: LandmarkConfig, body: Body, sighting: Sighting, parts: Sequence[FittedPart]
) -> list[Term]:
    """What the fitted parts say of the body: which way each wrist and the head face, and where they are."""
    device, names = sighting.device, tuple(name for fit in parts for name in fit.part.anchors)
    rig, sigmas, targets = rig_for(body, names, device), [], []
    for fit in parts:
        # The fitted anchors have all the part's points behind them. The detected ones may be hidden knuckles.
        points = part_model(body, fit.part, device).rig.pose(fit.bodies.rotations, fit.bodies.shape).points
        targets.append(points[[*map(fit.part.points.index, fit.part.anchors)]] + fit.bodies.origin)
        noise = part_noise(config, fit.part, fit.settings.anchor_sigma_m)
        sigma_px = sighting.observed(fit.part.anchors).sigma_px(noise, -fit.bodies.origin[2])
        sigmas.append(sigma_px.where(fit.fitted, torch.inf))
    roots = [JOINT[fit.part.root] for fit in parts]
    facing = Orientations(
        rig,
        torch.tensor(roots, device=device),
        sighting.tensor(np.array([np.isin(MAIN_JOINTS, chain_to(body, root)) for root in roots])),
        torch.stack([fit.bodies.rotations[0] for fit in parts]),
        torch.stack([fit.fitted / np.radians(fit.settings.facing_sigma_deg).item() for fit in parts]),
    )
    anchors = replace(sighting.observed(names), plane=bl.to_plane(torch.cat(targets)))
    return [reprojection(rig, anchors, torch.cat(sigmas)), facing]


def met(parts: Sequence[FittedPart], terms: Sequence[Term], solution: Solution, steps: int) -> Solution:
    """Go on under all the terms, with the joints that carry each fitted part set freer than the start has them."""
    floor = torch.zeros_like(solution.prior.sigma)
    for fit in parts:
        side = fit.part.root.removesuffix(part_of(fit.part.root))
        for joint, degrees in fit.settings.freed_deg.items():
            first = 3 * JOINT.get(side + joint, JOINT.get(joint, 0))
            floor[first : first + 3] += floor.new_tensor(degrees).deg2rad()[:, None] * fit.fitted
    people = torch.stack([fit.fitted for fit in parts]).any(0).nonzero()[:, 0]
    if not len(people):
        return solution
    before = take(solution, people)
    prior = before.prior.loosened(1.0, floor[:, people])
    z = solve(
        prior, [take(term, people) for term in terms], prior.carry_over(before.prior, before.z), steps, 0.05
    )
    return put(solution, people, replace(before, bodies=prior.bodies(z)[0], prior=prior, z=z))


def joints_with(body: Body, parts: Sequence[Part]) -> tuple[int, ...]:
    return (*MAIN_JOINTS, *(body.joint_names.index(name) for part in parts for name in part.joints))


def assembled(bodies: Bodies, parts: Sequence[FittedPart]) -> Bodies:
    """Bodies over `joints_with` these parts."""
    rotations = torch.cat([bodies.rotations, *(fit.bodies.rotations[1:] for fit in parts)])
    return Bodies(
        rotations,
        torch.cat([bodies.shape, *(fit.bodies.shape[SHAPE:][:EXPRESSIONS] for fit in parts)]),
        bodies.origin,
    )


def without_parts(bodies: Bodies) -> Bodies:
    return Bodies(bodies.rotations[: len(MAIN_JOINTS)], bodies.shape[:SHAPE], bodies.origin)
