"""MMPose's ONNX exports as files: where they come from, telling them apart, and where they are kept."""

import shutil
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path

from smplifyx_cam.detect.downloads import staging_folder
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.resources import models_home

POSE_LAYOUTS = {26: "halpe26", 133: "wholebody133", 17: "coco17"}
"""By number of points. The first that is installed is the default for video."""
OFFICIAL_URL = "https://download.openmmlab.com/mmpose/v1/projects"
OFFICIAL_ARCHIVES = (
    "rtmposev1/onnx_sdk/yolox_m_8xb8-300e_humanart-c2c7a14a.zip",
    "rtmposev1/onnx_sdk/rtmpose-m_simcc-body7_pt-body7-halpe26_700e-256x192-4d3e73dd_20230605.zip",
    "rtmw/onnx_sdk/rtmw-dw-x-l_simcc-cocktail14_270e-256x192_20231122.zip",
)


def person_model_path() -> Path:
    return models_home() / "mmpose" / "yolox.onnx"


def pose_model_path(layout: str) -> Path:
    return models_home() / "mmpose" / f"mmpose-{layout}.onnx"


def installed_pose_models() -> dict[str, Path]:
    return {path.stem: path for path in map(pose_model_path, POSE_LAYOUTS.values()) if path.is_file()}


def install_onnx(content: bytes, name: str) -> Path | None:
    """Keep a YOLOX or RTMPose export, known by its inputs and outputs. None for any other network."""
    from smplifyx_cam.detect.mmpose_onnx import Graph

    graph = Graph(content, name, "cpu")
    if {"simcc_x", "simcc_y"} <= graph.outputs:
        path = pose_model_path(graph.pose_layout())
    elif "dets" in graph.outputs:
        # The two have the same inputs and outputs, but expect differently scaled pixels.
        if b"rtm_cls" in content:
            raise InputError(f"{name} is RTMDet; the person finder must be one of MMPose's YOLOX exports.")
        path = person_model_path()
    else:
        return None
    with atomic_write(path) as file:
        file.write(content)
    return path


def official_archives(base_url: str = OFFICIAL_URL) -> Iterator[Path]:
    """Download each archive in turn, with a progress bar. It exists until the next is asked for."""
    from rich.console import Console
    from rich.progress import wrap_file

    for archive in OFFICIAL_ARCHIVES:
        url = f"{base_url.rstrip('/')}/{archive}"
        with staging_folder() as folder:
            path = folder / archive.rpartition("/")[2]
            try:
                with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
                    size = int(response.headers.get("Content-Length", 0))
                    label, console = path.name.partition("_")[0], Console(stderr=True)
                    with wrap_file(response, size, description=label, console=console) as shown:
                        shutil.copyfileobj(shown, file)
            except (OSError, HTTPException, ValueError) as error:
                raise InputError(
                    f"Could not download {url} ({error}); fetch it another way and use `models add`."
                ) from None
            yield path
