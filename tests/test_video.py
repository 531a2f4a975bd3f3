from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from smplifyx_cam import InputError
from smplifyx_cam.io import video as video_io
from smplifyx_cam.io.video import TruncatedVideo, Video

TEXTURE = (
    np.random.default_rng(0).integers(0, 256, (12, 16, 1), np.uint8).repeat(4, 0).repeat(4, 1).repeat(3, 2)
)


def write_video(path, pictures, times_ms=None, options=None, rotation=0, transfer=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 10, {"crf": "8", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        if transfer:
            stream.codec_context.pix_fmt, stream.codec_context.color_trc = "yuv420p10le", transfer
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb48le" if transfer else "rgb24")
            frame.pts, frame.time_base = times_ms[index] if times_ms else 100 * index, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_are_upright_as_opencv_shows_them(tmp_path, rotation):
    video = Video(write_video(tmp_path / "a é.mp4", [TEXTURE] * 2, rotation=rotation))
    capture = cv2.VideoCapture(str(video.path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    expected = capture.read()[1]
    assert (video.size, video.turns) == (expected.shape[1::-1], -rotation // 90 % 4)
    assert_allclose(next(video.frames()).rgb, expected, atol=4)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_variable_frame_rate_keeps_its_times(tmp_path, suffix):
    times_ms = [0, 30, 70, 400, 430, 1500]
    frames = Video(write_video(tmp_path / f"a.{suffix}", [TEXTURE] * 6, times_ms)).frames()
    assert_allclose([(f.number, f.time_s) for f in frames], list(enumerate(np.divide(times_ms, 1000))))


def test_the_sharpest_frame_of_each_interval(tmp_path):
    pictures = [TEXTURE if n in (3, 5, 14) else cv2.GaussianBlur(TEXTURE, (0, 0), 1.5) for n in range(15)]
    assert [f.number for f in Video(write_video(tmp_path / "a.mp4", pictures)).sharpest(0.5)] == [3, 5, 14]


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdr_reference_levels_land_on_ordinary_ones(tmp_path, transfer, grey, white):
    """ITU-R BT.2408's 18% card (26 nits) and paper white (203 nits), in PQ and in HLG."""
    signal = np.repeat([0, grey, white, 1], 16)[None, :, None] * np.ones((32, 1, 3))
    path = write_video(tmp_path / "a.mp4", [(signal * 65535).astype(np.uint16)], transfer=transfer)
    assert_allclose(next(Video(path).frames()).rgb[16, 8::16, 1], (0, 100, 247, 255), atol=4)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", None), ("b.mp4", None)]
)
def test_a_truncated_video_is_named_as_such(tmp_path, name, options):
    rng = np.random.default_rng(0)
    path = write_video(
        tmp_path / name, [rng.permutation(TEXTURE, axis=1) for _ in range(40)], options=options
    )
    assert len(list(Video(path).frames())) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match="cut short") as error:
        frames.extend(Video(path).frames())
    assert len(frames) > 5 or not isinstance(error.value, TruncatedVideo)


def test_a_playlist_named_as_a_video_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mp4", [TEXTURE] * 2)
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        Video(tmp_path / "a.mp4")


@pytest.mark.parametrize("transfer", [1, 18])
def test_ten_bit_colours_are_read_by_the_matrix_that_the_file_names(tmp_path, transfer):
    """A skin tone, encoded here by the formulas of BT.709, or of BT.2100 for HLG."""
    colour = np.array([200, 130, 90])
    signal, (red, blue) = colour / 255, (0.2126, 0.0722)
    if transfer == 18:
        to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
        nits = 203 * (to_bt2020 @ ((signal + 0.055) / 1.055) ** 2.4)
        scene = (nits / 1000) * (nits @ (0.2627, 0.678, 0.0593) / 1000) ** (1 / 1.2 - 1)
        bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-6)) + 0.55991073
        signal, (red, blue) = np.where(scene < 1 / 12, np.sqrt(3 * scene), bright), (0.2627, 0.0593)
    luma = signal @ (red, 1 - red - blue, blue)
    levels = (64 + 876 * luma, *(512 + 448 * (signal[[2, 0]] - luma) / (1 - np.array([blue, red]))))
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream("libx264", 10, width=64, height=64, pix_fmt="yuv420p10le")
        stream.codec_context.color_trc, stream.codec_context.colorspace = transfer, 9 if transfer == 18 else 1
        frame = av.VideoFrame(64, 64, "yuv420p10le")
        for plane, level in zip(frame.planes, levels, strict=True):
            plane.update(np.full(plane.buffer_size // 2, round(level), np.uint16))
        container.mux([*stream.encode(frame), *stream.encode()])
    frame = next(Video(tmp_path / "a.mov").frames())
    assert_allclose([frame.rgb[9, 9], frame.resized((16, 16))[4, 4]], [colour] * 2, atol=6)


def test_a_written_video_keeps_its_colours_and_times(tmp_path):
    picture, times_s = np.full((48, 64, 3), (30, 200, 90), np.uint8), [0, 0.03, 0.5, 0.52]
    video_io.write_video(tmp_path / "a.mp4", [(time_s, picture) for time_s in times_s], 30)
    frames = list(Video(tmp_path / "a.mp4").frames())
    assert_allclose([frame.time_s for frame in frames], times_s, atol=1e-4)
    assert_allclose(frames[-1].rgb, picture, atol=4)
