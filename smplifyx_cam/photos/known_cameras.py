"""`--cameras`: a camera for each image, from whichever kind of file holds them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from smplifyx_cam.errors import InputError
from smplifyx_cam.estimate import CameraEstimate, GivenCamera
from smplifyx_cam.estimate.files import KnownCameras, read_cameras
from smplifyx_cam.photos.batch import Picture, PictureProblem
from smplifyx_cam.photos.tables import Table

_CAMCALIB = "camcalib:"


@dataclass(frozen=True)
class CameraFile:
    path: Path
    cameras: KnownCameras | Table
    given: GivenCamera
    """Its pitch and roll, where set, take the place of the file's."""

    @classmethod
    def read(cls, path: Path, given: GivenCamera) -> "CameraFile":
        """`camcalib:FILE.npz` takes the CamCalib estimates that SPEC's test files hold beside the truth."""
        if given != GivenCamera(pitch_deg=given.pitch_deg, roll_deg=given.roll_deg):
            raise InputError("--cameras gives each image's lens; leave out the options that give another.")
        if path.suffix.lower() != ".npz":
            return cls(path, read_cameras(path), given)
        table = Table.read(Path(str(path).removeprefix(_CAMCALIB)))
        table = table.with_camcalib_cameras() if str(path).startswith(_CAMCALIB) else table
        if table.cameras is None:
            raise InputError(f"{path} does not hold a focal length, a pitch and a roll for each image.")
        return cls(path, table, given)

    def get(self, name: str, width: int, height: int) -> CameraEstimate | None:
        found, fixed = self.cameras.get(name, width, height), (self.given.pitch_deg, self.given.roll_deg)
        if found is None or fixed == (None, None):
            return found
        own = (found.camera.pitch_deg, found.camera.roll_deg)
        camera = found.camera.with_angles(*(o if f is None else f for f, o in zip(fixed, own, strict=True)))
        free = np.array([fixed[0] is None, fixed[1] is None, True])
        return CameraEstimate(camera, found.covariance * np.outer(free, free), f"{found.source}+given", True)

    def attach(self, pictures: list[Picture], notes: list[str]) -> list[Picture]:
        """The pictures with their cameras. Those that the file lacks are left to be estimated."""

        def attached(picture: Picture) -> Picture:
            try:
                return replace(picture, camera=picture.size and self.get(picture.name, *picture.size))
            except InputError as error:
                return replace(picture, problem=PictureProblem("no_camera", error))

        pictures = [attached(picture) for picture in pictures]
        unknown = [picture for picture in pictures if picture.camera is None]
        if len(unknown) == len(pictures):
            why = unknown[0].problem or f"It has no {unknown[0].name}."
            raise InputError(f"{self.path} gives a camera for none of the images. {why}")
        if unknown:
            notes.append(f"{len(unknown)} images are not in {self.path}; their cameras are estimated.")
        return pictures
