"""A keypoint file or folder, opened for a list of photos."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.archives import read_unpacked
from smplifyx_cam.io.inputs import is_hidden
from smplifyx_cam.keypoints.checks import check_inside_image, check_pixel_units, moved_to_image
from smplifyx_cam.keypoints.coco import CocoAnnotations, parse_coco
from smplifyx_cam.keypoints.json_files import blamed_on
from smplifyx_cam.keypoints.matching import match_photos
from smplifyx_cam.keypoints.naming import resolve_names
from smplifyx_cam.keypoints.people import People
from smplifyx_cam.keypoints.photo_files import PhotoFile, parse_photo_file
from smplifyx_cam.layouts import OPENPOSE_HANDS_FACE, layout_for, point_names, take_points


@dataclass(frozen=True)
class _Entry:
    people: People
    made_for: tuple[int, int] | None
    """The image size that the file states."""


@dataclass(frozen=True)
class KeypointSource:
    path: Path
    layout: str
    _entries: dict[PurePath, _Entry | InputError]

    def people(self, photo: str | PurePath, image_size: tuple[int, int], orientation: int = 1) -> People:
        """The people of one photo, in its upright pixels, or an InputError that concerns this photo alone.

        With the photo's EXIF `orientation`, keypoints that state its size as stored are turned upright.
        """
        entry = self._entries.get(PurePath(photo)) or InputError(f"{self.path} has no keypoints for {photo}.")
        if isinstance(entry, InputError):
            raise entry
        check_pixel_units(entry.people.keypoints)
        if entry.made_for is not None:
            return moved_to_image(entry.people, entry.made_for, (image_size[0], image_size[1]), orientation)
        check_inside_image(entry.people.keypoints, image_size)
        return entry.people


def open_keypoints(path: str | Path, layout: str | None, photos: Iterable[str | PurePath]) -> KeypointSource:
    """Read a COCO file, one photo's file, or a folder with a file for each photo.

    `photos` are paths relative to the input folder. What is wrong with the whole source is raised here.
    """
    path, relative = Path(path), [PurePath(photo) for photo in photos]
    if layout is not None:
        point_names(layout)
    if path.is_dir():
        return from_photo_files(path, layout, _read_folder(path, relative))
    with blamed_on(path):
        data = read_unpacked(path)
        if b'"image_id"' in data or b'"annotations"' in data:
            return _from_coco(path, parse_coco(data, layout), relative)
        file = parse_photo_file(data)
        matches = (
            match_photos(relative, [PurePath(path.name)], file_names) if relative[1:] else {relative[0]: 0}
        )
        if not matches:
            raise InputError(
                f"These are one photo's keypoints; for {len(relative)} photos give their folder."
            )
    return from_photo_files(
        path, layout, {p: m if isinstance(m, InputError) else file for p, m in matches.items()}
    )


def file_names(photo: PurePath) -> list[str]:
    """As `detect`, OpenPose, MMPose's inferencer and its demo name a photo's file."""
    stems = (photo.name, f"{photo.stem}_keypoints", photo.stem, f"results_{photo.stem}")
    return [f"{stem}.json{packed}" for stem in stems for packed in ("", ".gz")]


def _files_under(folder: Path) -> Iterator[PurePath]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(name for name in subfolders if not is_hidden(name))
        yield from (PurePath(parent, name).relative_to(folder) for name in names)


def _read_folder(folder: Path, photos: list[PurePath]) -> dict[PurePath, PhotoFile | InputError]:
    paths = list(_files_under(folder))
    files: dict[PurePath, PhotoFile | InputError] = {}
    for photo, match in match_photos(photos, paths, file_names).items():
        try:
            if isinstance(match, InputError):
                raise match
            with blamed_on(folder / paths[match]):
                files[photo] = parse_photo_file(read_unpacked(folder / paths[match]))
        except InputError as error:
            files[photo] = error.with_traceback(None)
    if not files:
        wanted = ", ".join(file_names(photos[0])[::2])
        raise InputError(
            f"{folder} has no keypoint file for any photo; for {photos[0]} it would be one of {wanted}."
        )
    return files


def from_photo_files(
    path: Path, layout: str | None, files: dict[PurePath, PhotoFile | InputError]
) -> KeypointSource:
    entries: dict[PurePath, _Entry | InputError] = {
        p: f for p, f in files.items() if isinstance(f, InputError)
    }
    read = {photo: file for photo, file in files.items() if isinstance(file, PhotoFile)}
    if not read:
        raise next(iter(files.values()))  # type: ignore[misc]
    with blamed_on(path):
        kind, names, layout = _settle_layout(list(read.values()), layout)
    wanted = point_names(layout)
    for photo, file in read.items():
        if not file.keypoints.size:
            entries[photo] = _Entry(People.of(np.zeros((len(file.keypoints), len(wanted), 3)), layout), None)
        elif _kind(file) != kind:
            entries[photo] = InputError(
                f"The keypoint file of {photo} has other points ({file.keypoints.shape[1]} a person) "
                f"than the rest of {path} ({layout})."
            )
        else:
            keypoints, have = file.keypoints, names
            if file.hands_face is not None:
                keypoints, have = np.concatenate([keypoints, file.hands_face], 1), names + OPENPOSE_HANDS_FACE
            people = People.of(
                keypoints if have == wanted else take_points(keypoints, have, wanted),
                layout,
                file.boxes,
                file.ids,
            )
            entries[photo] = _Entry(people, file.image_size)
    return KeypointSource(path, layout, entries)


def _kind(file: PhotoFile) -> tuple[int, tuple[str, ...] | None]:
    return file.keypoints.shape[1], file.names


def _settle_layout(files: list[PhotoFile], layout: str | None) -> tuple[tuple | None, tuple[str, ...], str]:
    """The commonest kind of file, the names of its `keypoints`, and the layout to give people in."""
    kinds = Counter(_kind(file) for file in files if file.keypoints.size or file.names)
    if not kinds:  # Nobody anywhere, so any layout will do.
        return None, (), layout or "coco17"
    kind = kinds.most_common(1)[0][0]
    files = [file for file in files if _kind(file) == kind]
    keypoints = np.concatenate([file.keypoints for file in files])
    check_pixel_units(keypoints)
    # OpenPose gives hands and face apart from the body, so `layout` may name the body or the whole.
    body_layout = "body25" if layout == "body25_hands_face" and kind[0] == 25 else layout
    names = resolve_names(keypoints, body_layout, kind[1])
    further = OPENPOSE_HANDS_FACE if any(file.hands_face is not None for file in files) else ()
    return kind, names, layout_for(names + further) if further or layout is None else layout


def _from_coco(path: Path, coco: CocoAnnotations, photos: list[PurePath]) -> KeypointSource:
    images = coco.images
    if any(images.file_names):
        listed = [PurePath(name.replace("\\", "/")) for name in images.file_names]
        matches = match_photos(photos, listed, lambda photo: [photo.name])
    else:
        matches = match_photos(photos, [PurePath(str(id_)) for id_ in images.ids], _image_id_in_name)
    if not matches:
        example = images.file_names[0] or f"image_id {images.ids[0]}"
        raise InputError(f"None of the photos is in this file, which has {example} but not {photos[0]}.")

    entries: dict[PurePath, _Entry | InputError] = {}
    if not images.sizes.any():  # Results mention only the images in which someone was found.
        entries = dict.fromkeys(photos, _Entry(People.of(np.zeros(0), coco.layout), None))
    order = np.argsort(coco.image_rows, kind="stable")
    starts = np.searchsorted(coco.image_rows[order], np.arange(len(images.ids) + 1))
    for photo, match in matches.items():
        if isinstance(match, InputError):
            entries[photo] = match
            continue
        rows = order[starts[match] : starts[match + 1]]
        rows = rows[~coco.iscrowd[rows]]
        if problems := [coco.problems[row] for row in rows if row in coco.problems]:
            entries[photo] = InputError(f"{path}: {problems[0]}")
            continue
        width, height = images.sizes[match].tolist()
        people = People(coco.keypoints[rows], coco.layout, coco.boxes[rows], coco.ids[rows])
        entries[photo] = _Entry(people, (width, height) if width and height else None)
    return KeypointSource(path, coco.layout, entries)


def _image_id_in_name(photo: PurePath) -> list[str]:
    """COCO's file names end in the image id: 000000397133.jpg, COCO_val2014_000000397133.jpg."""
    return [str(int(digits)) for digits in re.findall(r"[0-9]+$", photo.stem)]
