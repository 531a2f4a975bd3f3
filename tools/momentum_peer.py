"""Time Meta's Momentum on a problem that `tools.benchmark_speed` wrote. Runs under Python 3.12, by itself."""

import json
import sys
import time

import numpy as np
from pymomentum import geometry, solver2

STEPS = 30
_JOINT_PARAMETERS = 7  # translation, rotation, scale


def character(parents: np.ndarray, rest: np.ndarray) -> geometry.Character:
    """Three angles a joint, and the root's translation first."""
    unturned = np.array([0, 0, 0, 1], np.float32)
    joints = [
        geometry.Joint(
            f"j{j}", int(parent), unturned, (rest[j] - rest[parent] if j else 0 * rest[0]).astype("f")
        )
        for j, parent in enumerate(parents)
    ]
    skeleton = geometry.Skeleton(joints)
    driven = [0, 1, 2, *(_JOINT_PARAMETERS * j + axis for j in range(len(joints)) for axis in (3, 4, 5))]
    transform = np.eye(_JOINT_PARAMETERS * len(joints), dtype=np.float32)[:, driven].copy()
    names = [f"p{index}" for index in driven]
    return geometry.Character("body", skeleton, geometry.ParameterTransform(names, skeleton, transform))


def main(path: str) -> None:
    problem = dict(np.load(path))
    body, carriers, offsets = (
        character(problem["parents"], problem["rest"]),
        problem["carriers"],
        problem["offsets"],
    )
    options = solver2.GaussNewtonSolverOptions()
    options.min_iterations = options.max_iterations = STEPS
    options.regularization = 1e-3
    data = solver2.ProjectionErrorFunction(body, near_clip=0.01)
    prior = solver2.ModelParametersErrorFunction(body, weight=1e-2)
    prior_weights = np.r_[np.zeros(3), np.ones(problem["starts"].shape[1] - 3)].astype("f")
    solver = solver2.GaussNewtonSolver(solver2.SkeletonSolverFunction(body, [data, prior]), options)

    solutions, seconds = [], 0.0
    for start, projection, keypoints in zip(
        *(problem[k] for k in ("starts", "projections", "keypoints")), strict=True
    ):
        data.clear_constraints()
        projections = np.tile(projection, (len(carriers), 1, 1))
        data.add_constraints(projections, keypoints[:, :2].copy(), carriers, offsets, keypoints[:, 2].copy())
        prior.set_target_parameters(start, prior_weights)
        began = time.process_time()  # only the solve counts against it
        solutions.append(solver.solve(start))
        seconds += time.process_time() - began
    points = geometry.model_parameters_to_positions(body, np.array(solutions), carriers, offsets)
    print(json.dumps({"seconds": seconds, "points": np.asarray(points).tolist()}))


if __name__ == "__main__":
    main(sys.argv[1])
