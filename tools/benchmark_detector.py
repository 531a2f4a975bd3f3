"""Recall and speed of a detector on labelled COCO pictures.

python -m tools.benchmark_detector IMAGES ANNOTATIONS.json [--detector NAME]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from smplifyx_cam.detect import load_detector
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.keypoints import People
from smplifyx_cam.keypoints.coco import CocoAnnotations, read_coco
from smplifyx_cam.layouts import COCO17, point_names, take_points

OKS_SIGMAS = np.array([26, *np.repeat([25, 35, 79, 72, 62, 107, 87, 89], 2)]) / 1000
SIZES_PX = {"200 px or more": (200, np.inf), "100 to 200 px": (100, 200), "under 100 px": (0, 100)}
MIN_LABELLED_POINTS = 8


def oks(labels: NDArray, areas: NDArray, found: NDArray) -> NDArray:
    """COCO's object keypoint similarity of (labelled, 17, 3) and (found, 17, 3), for every pair."""
    squared = ((labels[:, None, :, :2] - found[None, :, :, :2]) ** 2).sum(-1)
    similarity = np.exp(-squared / (2 * areas[:, None, None] * (2 * OKS_SIGMAS) ** 2)) * (found[..., 2] > 0)
    labelled = labels[:, None, :, 2] > 0
    return (similarity * labelled).sum(-1) / labelled.sum(-1)


def score_image(coco: CocoAnnotations, image: int, people: People) -> tuple[NDArray, NDArray, int]:
    """Each labelled person's size and OKS, matched one to one, and how many results overlap nobody."""
    everyone = np.flatnonzero(coco.image_rows == image)
    rows = everyone[(coco.keypoints[everyone, :, 2] > 0).sum(-1) >= MIN_LABELLED_POINTS]
    pairs = oks(
        coco.keypoints[rows],
        coco.areas[rows],
        take_points(people.keypoints, point_names(people.layout), COCO17),
    )
    labelled, found = linear_sum_assignment(pairs, maximize=True)
    scores = np.zeros(len(rows))
    scores[labelled] = pairs[labelled, found]

    ours, theirs = people.boxes[:, None], coco.boxes[everyone][None]
    overlap = np.minimum(ours[..., :2] + ours[..., 2:], theirs[..., :2] + theirs[..., 2:])
    overlap = (overlap - np.maximum(ours[..., :2], theirs[..., :2])).clip(min=0).prod(-1)
    false = (overlap < 0.3 * ours[..., 2:].prod(-1)).all(-1).sum()
    return coco.boxes[rows, 2:].max(-1), scores, int(false)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--detector")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    coco = read_coco(options.annotations, "coco17")
    start = time.process_time()
    detector = load_detector(options.detector, options.device)
    print(f"{detector.name}: imported and loaded in {time.process_time() - start:.2f} CPU s")
    results, cpu_s, wall_s = [], 0.0, 0.0
    for image, name in enumerate(coco.images.file_names):
        rgb = read_photo(options.images / name).rgb
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        people = detector.detect(rgb)
        cpu_s += time.process_time() - cpu_start
        wall_s += time.perf_counter() - wall_start
        results.append(score_image(coco, image, people))

    sizes, scores, false = (np.hstack(column) for column in zip(*results, strict=True))
    print(f"{1000 * cpu_s / len(results):.0f} CPU ms and {1000 * wall_s / len(results):.0f} ms a picture")
    print(f"{false.sum()} results in {len(results)} pictures overlap no labelled person")
    for label, (low, high) in SIZES_PX.items():
        group = scores[(sizes >= low) & (sizes < high)]
        if len(group):
            hits = (group >= 0.5).sum()
            print(f"{label}: {hits} of {len(group)} at OKS 0.5, mean OKS {group.mean():.3f}")


if __name__ == "__main__":
    main()
