"""The interpenetration stage: take limbs out of the body, for the people who have one in it."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from smplifyx_cam.contact.spheres import Spheres
from smplifyx_cam.fitting.config import Collisions
from smplifyx_cam.fitting.stages import Solution
from smplifyx_cam.solver.batch import put, take
from smplifyx_cam.solver.problem import solve
from smplifyx_cam.solver.terms import Term


def untangled(settings: Collisions, spheres: Spheres, terms: Sequence[Term], solution: Solution) -> Solution:
    """`terms` are the rest of the energy, for everybody."""
    people, tangled = torch.arange(solution.z.shape[-1], device=solution.z.device), solution
    for _ in range(settings.rounds):
        found = spheres.overlaps(tangled.bodies, settings.pairs)
        colliding = (found.depth_m[0] > settings.only_above_m).nonzero()[:, 0]
        if not len(colliding):
            break
        people, tangled = people[colliding], take(tangled, colliding)
        apart = spheres.term(take(found, colliding), settings.allowed_m, settings.sigma_m)
        own = [*(take(term, people) for term in terms), apart]
        z = solve(tangled.prior, own, tangled.z, settings.steps, settings.tolerance)
        tangled = replace(tangled, bodies=tangled.prior.bodies(z)[0], z=z)
        solution = put(solution, people, tangled)
    return solution
