"""Keypoint files that hold one photo each: OpenPose's, MMPose's, and those that `detect` writes."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.keypoints.checks import cleaned
from smplifyx_cam.keypoints.people import People, corners_to_boxes
from smplifyx_cam.layouts import OPENPOSE_HANDS_FACE, point_names

_Numbers = list[float | None]
_NO_BOX: _Numbers = [None] * 4
_NOBODY_BELOW = 0.3
"""MMPose answers an empty photo with one person boxed by the whole image. Such a mean score gives it away."""


@dataclass(frozen=True)
class PhotoFile:
    """What one file says, before anyone has settled which point is which."""

    keypoints: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0, 3), np.float32))
    names: tuple[str, ...] | None = None
    hands_face: NDArray[np.float32] | None = None
    """(people, 112, 3): OpenPose's further points, in the order of `OPENPOSE_HANDS_FACE`."""
    boxes: NDArray | None = None
    ids: NDArray | None = None
    image_size: tuple[int, int] | None = None

    def named(self, names: tuple[str, ...] | None) -> "PhotoFile":
        keypoints = self.keypoints
        if names and not keypoints.size:
            keypoints = np.zeros((len(keypoints), len(names), 3), np.float32)
        return replace(self, keypoints=keypoints, names=names)


class _OurPerson(Struct):
    keypoints: list[tuple[float | None, float | None, float | None]]
    id: int | None = None
    bbox: tuple[float | None, float | None, float | None, float | None] | None = None


class _OurFile(Struct):
    layout: str
    people: list[_OurPerson]
    image_size: tuple[int, int] | None = None


class _OpenPosePerson(Struct):
    pose_keypoints_2d: _Numbers
    hand_left_keypoints_2d: _Numbers | None = None
    hand_right_keypoints_2d: _Numbers | None = None
    face_keypoints_2d: _Numbers | None = None


class _OpenPoseFile(Struct):
    people: list[_OpenPosePerson] | None


class _MMPoseInstance(Struct):
    keypoints: list[tuple[float | None, float | None]]
    keypoint_scores: _Numbers
    bbox: list[_Numbers | float] | None = None
    bbox_score: float | None = None


class _MMPoseMeta(Struct):
    keypoint_id2name: dict[int, str] | None = None


class _MMPoseDemoFile(Struct):
    meta_info: _MMPoseMeta | None = None


def keypoint_file_for(folder: Path, photo: Path) -> Path:
    """Where `detect` puts a photo's file. The photo's extension stays, so a.jpg and a.png do not collide."""
    return folder / f"{photo}.json"


def write_photo_file(path: Path, people: People, image_size: tuple[int, int], detector: str) -> None:
    def shortest(values: NDArray[np.float32]) -> list:
        return values.astype(str).astype(float).tolist()  # The fewest digits that give the same float32.

    rows = zip(people.ids.tolist(), shortest(people.boxes), shortest(people.keypoints), strict=True)
    content = {
        "layout": people.layout,
        "image_size": image_size,
        "detector": detector,
        "people": [{"id": id_, "bbox": box, "keypoints": keypoints} for id_, box, keypoints in rows],
    }
    with atomic_write(path) as file:
        file.write(json.dumps(content).encode() + b"\n")


def parse_photo_file(data: bytes | bytearray) -> PhotoFile:
    content = json.loads(data)  # Unlike msgspec, it takes the NaN that Python tools write.
    keys = content.keys() if isinstance(content, dict) else ()
    if "layout" in keys:
        return _from_ours(msgspec.convert(content, _OurFile, strict=False))
    if "people" in keys:
        return _from_openpose(msgspec.convert(content, _OpenPoseFile, strict=False).people or [])
    if "instance_info" in keys:
        _refuse_video(content["instance_info"])
        return parse_instances(content["instance_info"]).named(mmpose_names(content))
    if not isinstance(content, list):
        raise InputError(
            "Not OpenPose, MMPose or COCO keypoints: no `people`, `instance_info` or `annotations`."
        )
    _refuse_video(content)
    return parse_instances(content)


def mmpose_names(content: dict[str, Any]) -> tuple[str, ...] | None:
    """The points' names, where the demo script's file gives them."""
    meta = msgspec.convert(content, _MMPoseDemoFile, strict=False).meta_info
    by_id = (meta and meta.keypoint_id2name) or {}
    return tuple(by_id[slot] for slot in sorted(by_id)) or None


def _refuse_video(entries: Any) -> None:
    if isinstance(entries, list) and any(
        isinstance(entry, dict) and "frame_id" in entry for entry in entries
    ):
        raise InputError("These are the keypoints of a video's frames, not of one photo.")


def _from_ours(file: _OurFile) -> PhotoFile:
    names = point_names(file.layout)
    keypoints = _points(
        [np.ravel(np.array(p.keypoints, float)) for p in file.people], "keypoints", len(names)
    )
    ids = [index if person.id is None else person.id for index, person in enumerate(file.people)]
    if any(abs(id_) >= 2**63 for id_ in ids):
        raise InputError("A person's `id` does not fit in 64 bits.")
    boxes = np.array([person.bbox or _NO_BOX for person in file.people], float)
    return PhotoFile(keypoints, names, boxes=boxes, ids=np.array(ids), image_size=file.image_size)


def _from_openpose(people: list[_OpenPosePerson]) -> PhotoFile:
    if not people:
        return PhotoFile()
    body = _points([person.pose_keypoints_2d for person in people], "pose_keypoints_2d")
    # Tools that imitate OpenPose often leave out the two pupils.
    faces = [
        face + [0.0] * 6 if face and len(face) == 204 else face
        for face in (p.face_keypoints_2d for p in people)
    ]
    parts = {
        "hand_left_keypoints_2d": ([person.hand_left_keypoints_2d for person in people], 21),
        "hand_right_keypoints_2d": ([person.hand_right_keypoints_2d for person in people], 21),
        "face_keypoints_2d": (faces, len(OPENPOSE_HANDS_FACE) - 42),
    }
    further = np.concatenate([_points(rows, key, count) for key, (rows, count) in parts.items()], 1)
    return PhotoFile(body, hands_face=further if further.any() else None)


def parse_instances(content: Any) -> PhotoFile:
    """MMPose's list of one picture's people."""
    instances = msgspec.convert(content, list[_MMPoseInstance], strict=False)
    if any(len(instance.keypoints) != len(instance.keypoint_scores) for instance in instances):
        raise InputError("`keypoints` and `keypoint_scores` differ in length.")
    rows = [
        [v for xy, c in zip(i.keypoints, i.keypoint_scores, strict=True) for v in (*xy, c)] for i in instances
    ]
    keypoints = _points(rows, "keypoints")
    corners = np.array([_mmpose_corners(instance.bbox) for instance in instances], float).reshape(-1, 4)
    whole_image = len(instances) == 1 and instances[0].bbox_score == 1 and not corners[0, :2].any()
    kept = 0 if whole_image and keypoints[..., 2].mean() < _NOBODY_BELOW else len(instances)
    return PhotoFile(keypoints[:kept], boxes=corners_to_boxes(corners[:kept]))


def _mmpose_corners(bbox: list | None) -> _Numbers:
    corners = bbox[0] if bbox and isinstance(bbox[0], list) else bbox  # MMPose wraps it in one more list.
    return msgspec.convert(corners[:4], _Numbers) if corners and len(corners) >= 4 else _NO_BOX


def _points(rows: list, key: str, count: int | None = None) -> NDArray[np.float32]:
    """Each person's flat x, y, confidence as cleaned (people, count, 3). An empty row is all unseen."""
    lengths = [0 if row is None else len(row) for row in rows]
    count = count or max(lengths, default=0) // 3
    points = np.zeros((len(rows), 3 * count), np.float32)
    for person, length in enumerate(lengths):
        if length not in (0, 3 * count):
            raise InputError(
                f"Person {person} has {length} numbers in `{key}`, not {count} x (x, y, confidence)."
            )
        if length:
            with np.errstate(over="ignore"):
                points[person] = rows[person]
    return cleaned(points.reshape(len(rows), count, 3))
