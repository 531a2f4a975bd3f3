"""Whole commands from a cold process, on small and large inputs: `python -m tools.benchmark_commands DATA [CASE...]`.

Times are the wall clock, on all cores.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from smplifyx_cam import Camera
from smplifyx_cam.body.files import open_body, write_body
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.synthetic.poses import PoseBank
from smplifyx_cam.synthetic.scenes import draw_scene
from tools.coco_files import coco_content, write_repeated
from tools.costs import cost_of
from tools.stand_ins import stand_in

PHOTO = ASSETS / "demo/astronaut.jpg"


def timed(name: str, *arguments: object, repeats: int = 1) -> None:
    costs = sorted((cost_of(*arguments) for _ in range(repeats)), key=lambda cost: cost.wall_s)
    print(f"{name:<56}{costs[repeats // 2].wall_s:8.2f} s{max(c.peak_gb for c in costs):7.2f} GB", flush=True)


class Cases:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.out = data, work, ("-o", work / "out", "--overwrite")
        self.images = data / "coco/images"
        self.coco = json.loads((data / "coco/annotations/person_keypoints_with_images.json").read_bytes())

    def small(self) -> None:
        timed("--help", "--help", repeats=5)
        timed("detect, one photo", "detect", PHOTO, "-o", self.work / "points", "--overwrite", repeats=3)
        timed("camera, one photo", "camera", PHOTO, "-o", self.work / "cameras", "--overwrite", repeats=3)
        timed(
            "fit, one photo, --keypoints",
            "fit",
            PHOTO,
            "--keypoints",
            self.work / "points",
            *self.out,
            repeats=3,
        )
        timed("fit, one photo", "fit", PHOTO, *self.out, repeats=3)
        Image.open(PHOTO).resize((6928, 6928)).save(large := self.work / "large.jpg")
        timed("fit, one photo of 48 megapixels", "fit", large, *self.out)

    def crowd(self) -> None:
        bank = PoseBank.read(self.data / "mocap/pose_bank.npz", test_subjects=True)
        camera, random = Camera.from_angles(1920, 1080, 60, 25), np.random.default_rng(0)
        scene = draw_scene(open_body(), bank, camera, random, 50, "street", height_share=(0.08, 0.25))
        rgb, truth = scene.photograph(camera)
        content = coco_content(truth.keypoints2d, per_image=50)
        write_picture(photo := self.work / content["images"][0]["file_name"], rgb)
        (points := self.work / "crowd.json").write_text(json.dumps(content))
        timed("fit, a crowd of 50 at 1080p, --keypoints", "fit", photo, "--keypoints", points, *self.out)

    def photos(self) -> None:
        timed("fit, 100 COCO photos", "fit", self.images, *self.out)

    def photos_x10(self) -> None:
        for copy in range(10):
            shutil.copytree(self.images, self.work / f"many/{copy}")
        timed("fit, 1,000 COCO photos", "fit", self.work / "many", *self.out)

    def _repeated(self, people: int) -> Path:
        each = sum(annotation["num_keypoints"] > 0 for annotation in self.coco["annotations"])
        return write_repeated(self.coco, -(-people // each), self.work / "repeated.json")

    def labels(self) -> None:
        thousand = write_repeated(self.coco, 10, self.work / "thousand.json")
        timed("label-coco, 1,000 images", "label-coco", thousand, "--images", self.images, *self.out)
        timed("label-coco, 150,000 people, no images", "label-coco", self._repeated(150_000), *self.out)

    def labels_smplx(self) -> None:
        write_body(stand_in("smplx"), body := self.work / "SMPLX_NEUTRAL.npz")
        timed(
            "the same on the SMPL-X stand-in",
            "label-coco",
            self._repeated(150_000),
            "--body",
            body,
            *self.out,
        )

    def labels_x10(self) -> None:
        timed("label-coco, 1,500,000 people, no images", "label-coco", self._repeated(1_500_000), *self.out)


def benchmark(data: Path, cases: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """CASES are any of small, crowd, photos, labels, labels_smplx, photos_x10 and labels_x10."""
    for case in cases or [name for name in vars(Cases) if not name.startswith("_")]:
        with tempfile.TemporaryDirectory() as work:
            getattr(Cases(data, Path(work)), case)()


if __name__ == "__main__":
    typer.run(benchmark)
