"""Run the command line as a user does, and make the files that it reads."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest

from smplifyx_cam.cli.app import main
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import COCO17

COMMAND = [sys.executable, "-c", "from smplifyx_cam.cli.app import main; main()"]


def run(*arguments):
    """In this process, which saves importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "argv", ["smplifyx-cam", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
    return SimpleNamespace(status=stop.value.code or 0, out=out.getvalue(), err=err.getvalue())


def refused(result, cause):
    lines = [line for line in result.err.splitlines() if line.startswith("error: ")]
    return (
        result.status == 2 and len(lines) == 1 and cause in lines[0] and result.err.endswith(lines[0] + "\n")
    )


def coco_content(keypoints, size=(1920, 1080), per_image=1):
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


def cameras_content(names, camera):
    angles = ("pitch_deg", "roll_deg", "vfov_deg")
    return {
        "cameras": [
            {"image": name} | {angle: float(getattr(camera[n], angle)) for angle in angles}
            for n, name in enumerate(names)
        ]
    }


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path
