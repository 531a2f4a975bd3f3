"""COCO's keypoint files as flat arrays: annotations, WholeBody annotations, and results.

Records are decoded one at a time, straight into the arrays. So segmentations are never built, a million
annotations never exist as Python objects, and a broken record costs only itself.
"""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.archives import read_unpacked
from smplifyx_cam.keypoints.checks import check_pixel_units, cleaned
from smplifyx_cam.keypoints.json_files import blamed_on
from smplifyx_cam.keypoints.naming import resolve_names
from smplifyx_cam.keypoints.people import boxes_around
from smplifyx_cam.layouts import LAYOUTS, layout_for, take_points

_WHOLEBODY_PARTS = (
    ("foot", slice(17, 23)),
    ("face", slice(23, 91)),
    ("lefthand", slice(91, 112)),
    ("righthand", slice(112, 133)),
)
_CHUNK = 16384
_Numbers = list[float | None] | None
_Flag = bool | float | None


@dataclass(frozen=True)
class CocoImages:
    ids: NDArray[np.int64]
    file_names: NDArray[np.object_]
    """Strings; empty where the file gives none, as in results."""
    sizes: NDArray[np.int64]
    """(images, 2): width, height; zeros where the file gives none."""


@dataclass(frozen=True)
class CocoAnnotations:
    """One row per record of a person, in the file's order, crowds and broken records included."""

    layout: str
    keypoints: NDArray[np.float32]
    """(rows, points, 3). The flags are confidences: visible 1, hidden 0.5, unlabelled 0."""
    ids: NDArray[np.int64]
    """The record's place in the file where it has no id, as in results."""
    boxes: NDArray[np.float32]
    """(rows, 4): x, y, width, height; the bounds of the keypoints where the record has none."""
    areas: NDArray[np.float32]
    """NaN where the record has none."""
    iscrowd: NDArray[np.bool_]
    images: CocoImages
    """All that the file lists or refers to, with or without people."""
    image_rows: NDArray[np.int64]
    """Each row's place in `images`."""
    problems: dict[int, str]
    """Why a row could not be read, by row. Its keypoints are zeros."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def image_ids(self) -> NDArray[np.int64]:
        return self.images.ids[self.image_rows]

    @property
    def file_names(self) -> NDArray[np.object_]:
        return self.images.file_names[self.image_rows]

    @property
    def image_sizes(self) -> NDArray[np.int64]:
        return self.images.sizes[self.image_rows]


class _Image(Struct, gc=False):
    id: int | str
    file_name: str | None = None
    width: int | None = None
    height: int | None = None


class _Category(Struct):
    id: int
    name: str | None = None
    keypoints: list[str | int] | None = None


class _File(Struct):
    annotations: list[Raw]
    images: list[_Image] | None = None
    categories: list[_Category] | None = None


class _Identity(Struct, gc=False):
    image_id: int | str = -1
    id: int | str | None = None


class _Record(Struct, gc=False):
    image_id: int | str
    id: int | str | None = None
    category_id: int | None = None
    keypoints: _Numbers = None
    bbox: Annotated[list[float | None], msgspec.Meta(max_length=4)] | None = None
    area: float | None = None
    iscrowd: _Flag = None
    foot_kpts: _Numbers = None
    face_kpts: _Numbers = None
    lefthand_kpts: _Numbers = None
    righthand_kpts: _Numbers = None
    foot_valid: _Flag = None
    face_valid: _Flag = None
    lefthand_valid: _Flag = None
    righthand_valid: _Flag = None


_decode_record = msgspec.json.Decoder(_Record, strict=False).decode


def read_coco(path: Path, layout: str | None = None) -> CocoAnnotations:
    """Points are matched by the category's keypoint names; without names, by `layout` or a checked guess."""
    with blamed_on(path):
        return parse_coco(read_unpacked(path), layout)


def strict_json(data: bytes | bytearray) -> memoryview:
    if b"NaN" in data or b"Infinity" in data:  # Not JSON, but Python writes them.
        data = re.sub(rb"(NaN|-?Infinity)(?=\s*[,\]}])", b"null", data)
    return memoryview(data)[len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0 :]


def annotation_id(raw: Raw, place: int) -> int:
    """The id that `parse_coco` gives the record at this place in the list."""
    return _as_int64(_identity(raw).id, place)


def parse_coco(data: bytes | bytearray, layout: str | None) -> CocoAnnotations:
    file = msgspec.json.decode(strict_json(data), type=_File | list[Raw], strict=False)
    is_results = isinstance(file, list)
    file = _File(file) if isinstance(file, list) else file
    category, others = _person_category(file.categories or [])
    file_names = [str(name) for name in category.keypoints or ()]
    count, wholebody = _point_count(file.annotations, others)
    table = _Table(file, count, wholebody)
    for place, raw in enumerate(file.annotations):
        table.add(place, raw, others)

    keypoints = table.keypoints[: table.rows]
    if table.problems and len(table.problems) == table.rows:
        raise InputError(table.problems[0])
    flagged = (
        not is_results and keypoints[:, :count, 2].max(initial=0, where=keypoints[:, :count, 2] > 0) >= 2
    )
    boxes = table.boxes[: table.rows]
    for start in range(0, table.rows, _CHUNK):  # In place and in parts, as this array is most of the memory.
        part, part_boxes = keypoints[start : start + _CHUNK], boxes[start : start + _CHUNK]
        if flagged:  # WholeBody flags its feet too, but scores its hands and face.
            part[:, : 23 if wholebody else count, 2] /= 2
            part[..., 2] = part[..., 2].clip(max=1)
        part[:] = cleaned(part)
        missing = ~np.isfinite(part_boxes).all(-1)
        part_boxes[missing] = boxes_around(part[missing])
    check_pixel_units(keypoints[:: 1 + len(keypoints) // _CHUNK])

    if wholebody:
        names = LAYOUTS["wholebody133"]
        if layout not in (None, "wholebody133", "coco17"):
            raise InputError(f"These are COCO-WholeBody records; the layout is wholebody133, not {layout}.")
    else:
        names = resolve_names(keypoints, layout, file_names)
    layout = layout or layout_for(names)
    return CocoAnnotations(
        layout,
        keypoints if names == LAYOUTS[layout] else take_points(keypoints, names, LAYOUTS[layout]),
        table.ids[: table.rows],
        boxes,
        table.areas[: table.rows],
        table.iscrowd[: table.rows],
        _image_arrays(table.images),
        table.image_rows[: table.rows],
        table.problems,
    )


class _Table:
    """The arrays while they are being filled."""

    def __init__(self, file: _File, count: int, wholebody: bool) -> None:
        most = len(file.annotations)
        self.rows, self.count, self.parts = 0, count, _WHOLEBODY_PARTS if wholebody else ()
        self.keypoints = np.zeros((most, 133 if wholebody else count, 3), np.float32)
        self.flat = self.keypoints.reshape(most, -1)
        self.boxes = np.full((most, 4), np.nan, np.float32)
        self.areas = np.full(most, np.nan, np.float32)
        self.ids, self.image_rows = np.zeros(most, np.int64), np.zeros(most, np.int64)
        self.iscrowd = np.zeros(most, bool)
        self.problems: dict[int, str] = {}
        self.images = list(file.images or ())
        self.image_row = {str(image.id): row for row, image in enumerate(self.images)}

    def add(self, place: int, raw: Raw, other_categories: set[int]) -> None:
        row, problem = self.rows, None
        record: _Record | _Identity
        try:
            record = _decode_record(raw)
            if record.category_id in other_categories:
                return
            self._fill(row, record)
        except (msgspec.ValidationError, InputError) as error:
            record, problem = _identity(raw), error
        self.ids[row] = _as_int64(record.id, place)
        if problem is not None:
            self.flat[row] = 0
            self.problems[row] = f"Annotation {self.ids[row]} is broken: {problem}."
        self.image_rows[row] = image_row = self.image_row.setdefault(str(record.image_id), len(self.images))
        if image_row == len(self.images):
            # Results list no images. AlphaPose puts the file's name in the id.
            named = isinstance(record.image_id, str) and not record.image_id.isdecimal()
            self.images.append(_Image(record.image_id, str(record.image_id) if named else None))
        self.rows += 1

    def _fill(self, row: int, record: _Record) -> None:
        self._put(row, slice(0, self.count), record.keypoints, "keypoints")
        for part, slots in self.parts:
            if getattr(record, f"{part}_valid") != 0:
                self._put(row, slots, getattr(record, f"{part}_kpts"), f"{part}_kpts")
        if record.bbox and len(record.bbox) == 4:
            self.boxes[row] = record.bbox
        self.areas[row] = record.area
        self.iscrowd[row] = bool(record.iscrowd)

    def _put(self, row: int, slots: slice, numbers: _Numbers, key: str) -> None:
        if not numbers:
            return
        if len(numbers) != 3 * (slots.stop - slots.start):
            raise InputError(f"`{key}` has {len(numbers)} numbers, not {3 * (slots.stop - slots.start)}")
        self.flat[row, 3 * slots.start : 3 * slots.stop] = numbers


def _person_category(categories: list[_Category]) -> tuple[_Category, set[int]]:
    """The category of people, and the ids of those to pass over."""
    posed = [category for category in categories if category.keypoints] or categories
    named = [category for category in posed if (category.name or "").lower() == "person"]
    person = next(iter(named + posed), _Category(1))
    kept = named or [category for category in posed if category.keypoints == person.keypoints]
    return person, {category.id for category in categories} - {category.id for category in kept}


def _point_count(records: list[Raw], other_categories: set[int]) -> tuple[int, bool]:
    """How many points the first records mostly have, and whether WholeBody's parts come with them."""
    counts, wholebody, first_problem = [], False, None
    for raw in records:
        try:
            record = _decode_record(raw)
        except msgspec.ValidationError as error:
            first_problem = first_problem or error
            continue
        if record.keypoints and record.category_id not in other_categories:
            counts.append(len(record.keypoints) // 3)
            wholebody |= any(getattr(record, f"{part}_kpts") for part, _ in _WHOLEBODY_PARTS)
        if len(counts) == 1000:
            break
    if not counts:
        raise first_problem or InputError("No record has `keypoints`; COCO's are in person_keypoints_*.json.")
    count = max(dict.fromkeys(counts), key=counts.count)
    return count, wholebody and count == 17


def _identity(raw: Raw) -> _Identity:
    try:
        return msgspec.json.decode(raw, type=_Identity, strict=False)
    except msgspec.ValidationError:
        return _Identity()


def _as_int64(value: int | str | None, default: int) -> int:
    if isinstance(value, str):
        value = int(value) if value.isdecimal() and len(value) < 20 else None
    return value if value is not None and -(2**63) <= value < 2**63 else default


def _image_arrays(images: list[_Image]) -> CocoImages:
    return CocoImages(
        np.array([_as_int64(image.id, -1) for image in images], np.int64),
        np.array([image.file_name or "" for image in images], object),
        np.array([(_as_int64(im.width, 0), _as_int64(im.height, 0)) for im in images], np.int64).reshape(
            -1, 2
        ),
    )
