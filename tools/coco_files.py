"""Annotations, cameras and EFT fits as JSON, made from known bodies, for tests and benchmarks."""

import json
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from smplifyx_cam.body.model import Body
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.synthetic.protocol import Sample


def coco_content(keypoints: np.ndarray, size: tuple[int, int] = (1920, 1080), per_image: int = 1) -> dict:
    """Annotation k has the id 1000 + k."""
    boxes = boxes_around(keypoints.astype(np.float32))
    flagged = np.concatenate([keypoints[..., :2], 2 * (keypoints[..., 2:] > 0)], -1)
    return {
        "images": [
            {"id": n, "file_name": f"COCO_val2014_{n:012d}.jpg", "width": size[0], "height": size[1]}
            for n in range(-(-len(keypoints) // per_image))
        ],
        "annotations": [
            {
                "id": 1000 + k,
                "image_id": k // per_image,
                "category_id": 1,
                "iscrowd": 0,
                "bbox": boxes[k].tolist(),
                "segmentation": [[1, 2, 3, 4, 5, 6]],
                "keypoints": flagged[k].ravel().tolist(),
            }
            for k in range(len(keypoints))
        ],
        "categories": [{"id": 1, "name": "person", "keypoints": COCO17}],
    }


def write_repeated(coco: dict, times: int, path: Path) -> Path:
    """Each copy has ids of its own, and the same file names."""
    step = 10**13
    images = [image | {"id": image["id"] + n * step} for n in range(times) for image in coco["images"]]
    rests = [
        (a["id"], a["image_id"], json.dumps({k: v for k, v in a.items() if k not in ("id", "image_id")})[1:])
        for a in coco["annotations"]
    ]
    records = (
        f'{{"id": {own + n * step}, "image_id": {image + n * step}, {rest}'
        for n in range(times)
        for own, image, rest in rests
    )
    with path.open("w") as file:
        head = json.dumps({"images": images, "categories": coco["categories"]})
        file.write(f'{head[:-1]}, "annotations": [{next(records)}')
        file.writelines(f", {record}" for record in records)
        file.write("]}")
    return path


def cameras_content(names: list[str], camera: Camera) -> dict:
    angles = ("pitch_deg", "roll_deg", "vfov_deg")
    return {
        "cameras": [
            {"image": name} | {angle: float(getattr(camera[n], angle)) for angle in angles}
            for n, name in enumerate(names)
        ]
    }


def eft_content(smpl: Body, sample: Sample, coco: dict, noise_deg: float) -> dict:
    """As a crop's regressor sees each person: from along their own ray, and without perspective.

    The noise is on each axis of each joint.
    """
    random, truth, entries = np.random.default_rng(0), sample.truth, []
    for n, (annotation, pose) in enumerate(zip(coco["annotations"], smpl.join_pose(truth), strict=True)):
        camera, (x, y, width, height) = sample.camera[n], annotation["bbox"]
        pelvis = camera.to_camera_frame(truth["joints"][n, :1])[0]
        onto_axis = Rotation.align_vectors([(0, 0, 1)], [pelvis])[0].as_matrix()
        noise = Rotation.from_rotvec(random.normal(0, np.radians(noise_deg), pose.shape))
        rotations = (Rotation.from_rotvec(pose) * noise).as_matrix()
        rotations[0] = onto_axis @ camera.R @ rotations[0]
        centre, side = np.array([x + width / 2, y + height / 2]), 1.2 * max(width, height)
        scale = 2 * camera.K[1, 1] / (side * pelvis[2])
        in_crop = (camera.project(truth["joints"][n, :1])[0] - centre) / (side / 2)
        shift = in_crop - scale * smpl.rest_joints(truth["betas"][n])[0, :2]
        entries.append(
            {
                "parm_pose": rotations.tolist(),
                "parm_shape": (truth["betas"][n] + random.normal(0, 0.5, 10)).tolist(),
                "parm_cam": [scale, *shift],
                "bbox_center": centre.tolist(),
                "bbox_scale": side / 200,
                "imageName": coco["images"][annotation["image_id"]]["file_name"],
                "annotId": annotation["id"],
                "smpltype": "smpl",
            }
        )
    return {"ver": 0.1, "data": entries}
