"""Self-contact on the whole mesh: find it, measure it, and make a term of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.body.model import Body
from smplifyx_cam.contact.gaps import Gaps, in_root_frame, skeleton_of
from smplifyx_cam.contact.places import Contacts
from smplifyx_cam.contact.proximity import Pairs, PosedSurface
from smplifyx_cam.contact.surface import carried_weights, meshes_of, one_per_cell, surface_of
from smplifyx_cam.errors import InputError
from smplifyx_cam.solver.terms import Bodies

TOUCHING_M = 0.01
"""A presented pose is in contact where it comes this close."""
_NEAR_M, _LISTED_M = 0.02, 0.04
_CONTACT_SPACING_M, _ROW_SPACING_M = 0.12, 0.025
# A contact is met when any skin this near to its first place touches any this near to its second.
_PATCH_RADII_M = (0.05, 0.10)


@dataclass(frozen=True)
class ContactWeights:
    """Standard deviations in metres. None leaves that term out."""

    presented_sigma_m: float | None = 0.002
    """Of the gap at each presented contact."""
    penetration_sigma_m: float | None = 0.001
    """Of the depth of each patch of skin, 2.5 cm across, that is inside the body."""
    general_sigma_m: float | None = 0.02
    """Of the gap at each such patch that nearly touches."""
    general_reach_m: float = 0.005
    """Beyond this gap, general contact lets go."""


def contacts_of(
    body: Body, bodies: Bodies, vertex_ids: ArrayLike | None = None, joints: tuple[int, ...] = MAIN_JOINTS
) -> Contacts:
    """The self-contacts of one presented pose.

    `vertex_ids` is SMPLify-XMC's list of the SMPL-X vertices that touch. On any other body those mean
    nothing, and the contacts come from the pose alone.
    """
    (vertices,) = meshes_of(body, bodies, joints)
    posed = PosedSurface(surface_of(body), vertices)
    if vertex_ids is not None and body.name == "smplx":
        listed = np.ravel(vertex_ids)
        if (stray := listed[~np.isin(listed, range(len(vertices)))]).size:
            raise InputError(f"The contact {stray[0]} is not one of SMPL-X's {len(vertices)} vertices.")
        pairs = posed.near(_LISTED_M)
        pairs = pairs[np.isin(pairs.ends[:, 0], listed)]
    else:
        pairs = posed.near(TOUCHING_M)
    chosen, parts = [], np.sort(posed.surface.part[pairs.ends], 1)
    middles, left = vertices[pairs.ends].mean(1), np.arange(len(pairs))
    while len(left):
        chosen.append(first := left[0])
        apart = np.linalg.norm(middles[left] - middles[first], axis=1) > _CONTACT_SPACING_M
        left = left[apart | (parts[left] != parts[first]).any(1)]
    # The limb's end goes first, so that it is the hand that may slide on the hip.
    ends = pairs.ends[chosen]
    order = np.argsort(-posed.surface.carrier[ends], axis=1, kind="stable")
    return Contacts.between(body, np.take_along_axis(ends, order, 1))


def _presented(posed: PosedSurface, patches: list[list[NDArray]]) -> Pairs:
    """For each contact, its deepest vertex or else its nearest."""
    chosen = []
    for pairs in (posed.nearest(first, second) for first, second in patches):
        sunk = (pairs.direction * posed.normals[pairs.ends[:, 1]]).sum(
            1
        ) > 0.9  # and not merely off to one side
        chosen.append(pairs[[int(np.where(sunk, pairs.gap_m, np.abs(pairs.gap_m)).argmin())]])
    return Pairs.concatenate(chosen)


def _general(posed: PosedSurface) -> Pairs:
    pairs = posed.near(_NEAR_M)
    # Skin that is in head first says which way is out. Skin that merely lies in another's path does not.
    pairs = pairs[(posed.normals[pairs.ends[:, 0]] * pairs.direction).sum(1) < -0.3]
    cells = np.c_[posed.surface.rest[pairs.ends[:, 0]], posed.surface.part[pairs.ends[:, 1]]]
    return pairs[one_per_cell(cells, _ROW_SPACING_M)]


def contact_term(
    body: Body,
    bodies: Bodies,
    presented: Contacts | None = None,
    weights: ContactWeights = ContactWeights(),
    joints: tuple[int, ...] = MAIN_JOINTS,
) -> Gaps:
    """The presented contacts, general contacts and penetrations of these bodies as they are now.

    Its partners are fixed, so make it anew after every few steps of the solver.
    """
    push, presented_pull, general_pull = (
        1 / sigma if sigma else 0.0
        for sigma in (weights.penetration_sigma_m, weights.presented_sigma_m, weights.general_sigma_m)
    )
    patches = presented.patches(body, _PATCH_RADII_M) if presented and presented_pull else []
    meshes, people = meshes_of(body, in_root_frame(bodies), joints), []
    for vertices in meshes:
        posed = PosedSurface(surface_of(body), vertices)
        pairs = Pairs.concatenate(
            [_presented(posed, patches), *([_general(posed)] if push or general_pull else [])]
        )
        points = vertices[pairs.ends]
        slack_m = ((points[:, 0] - points[:, 1]) * pairs.direction).sum(1) - pairs.gap_m
        strengths = np.tile([push, general_pull, 1 / weights.general_reach_m], (len(pairs), 1))
        strengths[: len(patches)] = (presented_pull, presented_pull, 0)
        people.append(
            (points, carried_weights(body, joints, pairs.ends), pairs.direction, slack_m, strengths)
        )

    device, rows = bodies.origin.device, max(1, *(len(person[0]) for person in people))

    def batched(arrays: tuple[NDArray, ...]) -> Tensor:
        padded = [np.concatenate([a, np.zeros((rows - len(a), *a.shape[1:]))]) for a in arrays]
        return torch.tensor(np.stack(padded, -1), dtype=torch.float32, device=device)

    ends, skinning, direction, slack, strength = map(batched, zip(*people, strict=True))
    skeleton = skeleton_of(body, device, joints)
    frames, positions = skeleton.frames(bodies.rotations), skeleton.positions(bodies)
    table = Gaps.tabulate(skeleton, frames, positions, ends, skinning)
    return Gaps(skeleton, table, direction, slack, *strength.unbind(1))


def penetration_m(body: Body, meshes: NDArray) -> NDArray:
    """(N,) from meshes (N, V, 3): how deep each one's deepest vertex is inside another of its parts."""
    depths = np.full(len(meshes), np.nan)
    for row in np.flatnonzero(np.isfinite(meshes).all((1, 2))):
        depths[row] = abs(PosedSurface(surface_of(body), meshes[row]).near(0.0).gap_m.min(initial=0))
    return depths


def contact_gaps_m(body: Body, meshes: NDArray, contacts: Contacts) -> NDArray:
    """(N, contacts): how far each mesh is from making each contact."""
    patches = contacts.patches(body, _PATCH_RADII_M)
    return np.abs([_presented(PosedSurface(surface_of(body), mesh), patches).gap_m for mesh in meshes])
