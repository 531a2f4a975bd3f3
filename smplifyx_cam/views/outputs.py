"""What `fit-views` writes beside the usual results."""

import numpy as np

from smplifyx_cam.bundle.fit import spread_over
from smplifyx_cam.bundle.pictures import cameras_picture
from smplifyx_cam.fits import CAMERA_KEYS, Fits
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.source_pictures import source_pictures
from smplifyx_cam.render.pictures import summary_picture
from smplifyx_cam.run.folder import RunFolder, picture_stem, write_json

RIG_FILE = "rig.json"


def write_rig(folder: RunFolder, fits: Fits, names: list[str]) -> None:
    """The cameras in the result's world, as `--calib` reads them."""
    cameras = [
        {"name": name} | {key: fits[key][0, view].tolist() for key in CAMERA_KEYS}
        for view, name in enumerate(names)
    ]
    write_json(folder.file(RIG_FILE), {"cameras": cameras})


def write_pictures(folder: RunFolder, fits: Fits, names: list[str], limit: int) -> None:
    """The rig, and every view of instants that are spread over the clip."""
    fits = fits[fits.ok]
    times_s = np.unique(fits.time_s)
    if not limit or not len(fits):
        return
    middle = fits[fits.time_s == times_s[len(times_s) // 2]]
    write_picture(folder.file("pictures/cameras.jpg"), cameras_picture(middle, fits.camera[0], names))
    chosen = times_s[spread_over(len(times_s), -(-limit // len(names)))]
    rows = fits[np.isin(fits.time_s, chosen)].per_view()
    wanted = list(dict.fromkeys(zip(rows.image.tolist(), rows.frame.tolist(), strict=True)))[:limit]
    for (image, frame), rgb in source_pictures(str(fits.input_root), wanted):
        picture = summary_picture(rows[(rows.image == image) & (rows.frame == frame)], rgb)
        write_picture(folder.file(f"pictures/{picture_stem(image, frame)}.jpg"), picture)
