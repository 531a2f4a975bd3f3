import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.images import photo_size, read_photo, write_picture
from smplifyx_cam.io.inputs import find_photos

HEIC = Path(__file__).parent / "data" / "quadrants.heic"
"""QUADRANTS, stored on its side with orientation 6 and a 26 mm lens."""
QUADRANTS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (128, 128, 128)]], np.uint8)
QUADRANTS = QUADRANTS.repeat(48, 0).repeat(32, 1)


def assert_looks_like(rgb, expected):
    assert rgb.dtype == np.uint8 and rgb.shape == expected.shape
    assert np.abs(rgb.astype(int) - expected).mean() < 6


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.png", "RGBA"),
        ("a.png", "P"),
        ("a.webp", "RGB"),
        ("a.tif", "RGB"),
    ],
)
def test_every_kind_of_colour_file_gives_the_same_rgb(tmp_path, name, mode):
    Image.fromarray(QUADRANTS).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    assert_looks_like(read_photo(tmp_path / name).rgb, QUADRANTS)


@pytest.mark.parametrize(("bits", "channels"), [(8, 1), (12, 1), (16, 1), (16, 3)])
def test_deep_and_grey_pictures_keep_their_tones(tmp_path, bits, channels):
    ramp = np.linspace(0, 1, 64)[None, :, None].repeat(8, 0)
    stored = (ramp.repeat(channels, 2) * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)
    cv2.imwrite(str(tmp_path / "a.png"), stored)
    assert np.abs(read_photo(tmp_path / "a.png").rgb - 255 * ramp).max() <= 1


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 9, 9, 0)).save(tmp_path / "a.png")
    assert (read_photo(tmp_path / "a.png").rgb == 255).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_opencv_applies_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for path in (tmp_path / "reference.jpg", tmp_path / f"a{suffix}"):
        Image.fromarray(QUADRANTS).save(path, exif=exif)
    expected = cv2.imread(str(tmp_path / "reference.jpg"))[..., ::-1]
    photo = read_photo(path)
    assert_looks_like(photo.rgb, expected)
    assert photo.orientation == orientation
    assert photo_size(path) == photo.size == expected.shape[1::-1]


def test_heic_is_turned_once_and_keeps_its_tags():
    photo = read_photo(HEIC)
    assert_looks_like(photo.rgb, QUADRANTS)
    assert photo.orientation == 6 and photo_size(HEIC) == (64, 96)
    assert photo.exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] == 26


def encoded(file_format):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(file, file_format)
    return file.getvalue()


def png_claiming(width, height):
    png = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not a photo"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a photo"),
        (encoded("JPEG")[:1500], "truncated"),
        (encoded("PNG")[:1500], "truncated"),
        (HEIC.read_bytes()[:-40], "damaged|cannot be read"),
        (png_claiming(20_000, 20_000), "250 megapixels"),
        (png_claiming(90_000, 90_000), "250 megapixels"),
    ],
    ids=["empty", "html", "postscript", "half a jpeg", "half a png", "half a heic", "huge", "vast"],
)
def test_a_bad_photo_is_refused_in_one_line(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"^\S*a\.jpg .*({cause}).*$"):
        read_photo(tmp_path / "a.jpg")


def test_a_written_picture_reads_back(tmp_path):
    write_picture(tmp_path / "new" / "a.png", QUADRANTS)
    assert (read_photo(tmp_path / "new" / "a.png").rgb == QUADRANTS).all()


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(*args, **kwargs):
    return [photo.as_posix() for photo in find_photos(*args, **kwargs)[1]]


def test_a_folder_gives_its_photos_in_natural_order(tmp_path):
    photos = ["2.JPG", "10.jpg", "a.HEIC", "a.png", "B/é 1.webp"]
    touch(tmp_path, *photos, "._2.JPG", "a.mov", "notes.txt", ".cache/x.jpg", "__MACOSX/x.jpg")
    assert find_photos([tmp_path])[0] == tmp_path
    assert found([tmp_path]) == photos


def test_files_and_folders_share_a_root_and_nothing_comes_twice(tmp_path):
    touch(tmp_path, "x/a.jpg", "y/a.jpg", "y/b.jpg")
    assert found([tmp_path / "y/b.jpg", tmp_path / "x", tmp_path / "y"]) == ["y/b.jpg", "x/a.jpg", "y/a.jpg"]
    assert find_photos([tmp_path / "x/a.jpg"]) == (tmp_path / "x", [Path("a.jpg")])


def test_links_are_followed_but_never_in_circles(tmp_path):
    touch(tmp_path, "in/z/a.jpg", "elsewhere/b.jpg", "unrelated.jpg")
    for link, target in {
        "in/z/up": "",
        "in/alias": "in/z",
        "in/more": "elsewhere",
        "in/self": "in/self",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "elsewhere/again").symlink_to(tmp_path / "elsewhere")
    assert found([tmp_path / "in"]) == ["more/b.jpg", "z/a.jpg"]


def test_results_are_never_read_as_input(tmp_path):
    touch(tmp_path, "a.jpg", "old/run.json", "old/fits.npz", "old/pictures/a.jpg", "new/a.jpg")
    assert found([tmp_path], exclude=[tmp_path / "new"]) == ["a.jpg"]
    with pytest.raises(InputError, match="folder of results"):
        find_photos([tmp_path / "old"])


def test_a_live_photos_clip_is_passed_over_in_a_list_of_files(tmp_path):
    for name in ("a.HEIC", "a.MOV"):
        (tmp_path / name).touch()
    assert [path.name for path in find_photos(tmp_path.iterdir())[1]] == ["a.HEIC"]


def test_nothing_to_read_is_refused(tmp_path):
    with pytest.raises(InputError, match="No photos"):
        find_photos([tmp_path])
    with pytest.raises(InputError, match="does not exist"):
        find_photos([tmp_path / "absent"])
