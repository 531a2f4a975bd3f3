"""Photos in, pictures out. Whatever the file holds, the rest of the package sees upright 8-bit RGB."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write

MAX_PIXELS = 250_000_000
"""Above the 200-megapixel sensors of phones, which Pillow's own limit would refuse."""

# Named, because Pillow would otherwise hand a PostScript file called a.jpg to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "TIFF", "BMP", "AVIF", "PPM")
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DECODED_UPRIGHT = ("HEIF", "TIFF")

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


@dataclass(frozen=True)
class Photo:
    rgb: NDArray[np.uint8]
    """(height, width, 3), upright."""
    exif: Image.Exif
    orientation: int
    """The EXIF orientation that the file was stored with, 1 to 8. It has been applied to `rgb`."""

    @property
    def size(self) -> tuple[int, int]:
        """Upright (width, height)."""
        return self.rgb.shape[1], self.rgb.shape[0]


def read_photo(path: Path) -> Photo:
    with _opened(path) as image:
        exif, orientation = _exif_and_orientation(image)
        upright = _to_rgb(image)
        if orientation != 1 and image.format not in _DECODED_UPRIGHT:
            upright = upright.transpose(_TO_UPRIGHT[orientation])
        return Photo(np.array(upright), exif, orientation)


def photo_size(path: Path) -> tuple[int, int]:
    """Upright (width, height), without decoding the pixels."""
    return photo_size_and_orientation(path)[0]


def photo_size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """`Photo.size` and `Photo.orientation`, without decoding the pixels."""
    with _opened(path) as image:
        _, orientation = _exif_and_orientation(image)
        sideways = orientation >= 5 and image.format not in _DECODED_UPRIGHT
        return (image.height, image.width) if sideways else image.size, orientation


def write_picture(path: Path, rgb: NDArray[np.uint8]) -> None:
    """Write (height, width, 3) in the format that the extension names."""
    extension = path.suffix.lower()
    if extension not in (".jpg", ".jpeg", ".png", ".webp"):
        raise InputError(f"{path}: pictures are written as .jpg, .png or .webp.")
    with atomic_write(path) as file:
        Image.fromarray(rgb).save(file, Image.registered_extensions()[extension], quality=90)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    """Open a photo, and turn whatever goes wrong with it inside the block into an InputError."""
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels.") from None
    except UnidentifiedImageError:
        cause = "is damaged or is not a photo" if Path(path).stat().st_size else "is empty"
        raise InputError(f"{path} {cause}; the formats read are {', '.join(_FORMATS)}.") from None
    except _DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"{path} cannot be read: {cause}.") from None


def _exif_and_orientation(image: Image.Image) -> tuple[Image.Exif, int]:
    try:
        # The PNG plugin's own method would decode the whole picture to look for tags after it.
        exif = (Image.Image if image.format == "PNG" else type(image)).getexif(image)
        exif.get_ifd(ExifTags.IFD.Exif)  # A TIFF's tags are read on demand, so before the file closes.
    except _DECODING_ERRORS:
        exif = Image.Exif()  # Viewers show a photo whose tags are damaged as it is stored.
    orientation = image.info.get("original_orientation") or exif.get(ExifTags.Base.Orientation, 1)
    return exif, int(orientation) if orientation in _TO_UPRIGHT else 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep grey at 255. Sensors fill 10 to 16 of the bits, so scale by what is used.
        grey = np.nan_to_num(np.asarray(image, np.float32), posinf=0).clip(min=0)
        white = 2 ** np.ceil(np.log2(grey.max() + 1)) - 1 if image.mode != "F" else grey.max()
        image = Image.fromarray(np.rint(grey * (255 / max(white, 1))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image.load()
    return image if image.mode == "RGB" else image.convert("RGB")
