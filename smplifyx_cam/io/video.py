"""Videos in and out, as streams of upright 8-bit RGB frames. Memory does not grow with a clip's length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray
from PIL import Image

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.hdr import HDR_TRANSFERS, tone_mapped
from smplifyx_cam.io.images import Photo

# Named, because FFmpeg would otherwise follow a playlist called a.mp4 to other files and hosts.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf", "protocol_whitelist": "file"}
_ROTATIONS = (cv2.ROTATE_90_CLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_COUNTERCLOCKWISE)
_TICK_S, _BT709 = Fraction(1, 90000), 1
_SHARPNESS_SIDE_PX = 640
_MISSING_END_S = 0.5
_SQUARE_WITHIN = 0.02


class TruncatedVideo(InputError):
    """Raised after the last frame that can be read, so that a caller may keep what it has."""


@dataclass(frozen=True, eq=False)
class Frame:
    number: int
    """Counts every frame of the clip, from 0."""
    time_s: float
    """Since the first frame, by the file's own timestamps."""
    _decoded: av.VideoFrame

    @property
    def turns(self) -> int:
        """Clockwise quarter turns that the rotation tag asks for. They are applied to `rgb`."""
        return round(-self._decoded.rotation / 90) % 4

    @property
    def size(self) -> tuple[int, int]:
        """Upright (width, height)."""
        width, height = self._decoded.width, self._decoded.height
        return (height, width) if self.turns % 2 else (width, height)

    @cached_property
    def rgb(self) -> NDArray[np.uint8]:
        """(height, width, 3). Converted on first use, so that a frame passed over costs only its decoding."""
        return self._converted()

    @property
    def orientation(self) -> int:
        """The same turn, as EXIF would number it."""
        return (1, 6, 3, 8)[self.turns]

    def photo(self) -> Photo:
        return Photo(self.rgb, Image.Exif(), self.orientation)

    def resized(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """`rgb` at another (width, height). A small one costs far less than `rgb` itself."""
        width, height = size[::-1] if self.turns % 2 else size
        return self._converted(width=width, height=height, interpolation="AREA")

    def _converted(self, **scaling: Any) -> NDArray[np.uint8]:
        stored: NDArray
        if self._decoded.color_trc in HDR_TRANSFERS:
            stored = tone_mapped(
                self._decoded.to_ndarray(format="rgb48le", **scaling), self._decoded.color_trc
            )
        else:
            stored = self._decoded.to_ndarray(format="rgb24", **scaling)
        if self.turns:
            stored = cv2.rotate(stored, _ROTATIONS[self.turns - 1])
        return np.ascontiguousarray(stored, np.uint8)

    @property
    def sharpness(self) -> float:
        """The variance of the Laplacian, comparable only between nearby frames."""
        scale = min(1, _SHARPNESS_SIDE_PX / max(self.size))
        width, height = (max(1, round(side * scale)) for side in (self._decoded.width, self._decoded.height))
        grey = self._decoded.to_ndarray(width=width, height=height, format="gray", interpolation="AREA")
        return float(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item() ** 2)


class Video:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        with self._opened() as container:
            stream = container.streams.video[0]
            self.fps = float(stream.average_rate or stream.guessed_rate or 30)
            """The mean rate. Phones vary it, so take times from the frames."""
            self.duration_s = _duration_s(container)
            """As the file states it; 0 where it does not."""
            self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
            """A stored pixel's width over its height. Frames are given as stored."""
        first = next(self.frames())
        self.size, self.turns = first.size, first.turns

    def check_pixels(self, calibrated: bool) -> None:
        if abs(self.pixel_aspect - 1) > _SQUARE_WITHIN and not calibrated:
            raise InputError(
                f"The pixels of {self.path} are not square ({self.pixel_aspect:.3g} to 1). Give --calib, or"
                " convert it with FFmpeg's `-vf scale=iw*sar:ih,setsar=1`."
            )

    def frames(self) -> Iterator[Frame]:
        with self._opened() as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "AUTO"
            promised_s, count, packets, time_s, start_s = _duration_s(container), 0, 0, 0.0, None
            try:
                for packet in container.demux(stream):
                    packets += packet.size > 0 and not packet.is_corrupt
                    for decoded in packet.decode():
                        stamp_s = count / self.fps if decoded.time is None else decoded.time
                        start_s = stamp_s if start_s is None else start_s
                        time_s = stamp_s - start_s
                        yield Frame(count, time_s, decoded)
                        count += 1
                # A frame count may include frames that are never shown, and a still last frame may be held.
                ends_early = promised_s - time_s > (
                    2 / self.fps if stream.frames else _MISSING_END_S + 1 / self.fps
                )
                whole = count > 0 and not (ends_early and not 0 < stream.frames <= packets)
            except av.FFmpegError:
                whole = False
            if not whole:
                raise TruncatedVideo(
                    f"{self.path} is cut short or damaged after {count} frames ({time_s:.1f} s of"
                    f" {promised_s:.1f}); copy it from the camera again."
                )

    def sharpest(self, interval_s: float) -> Iterator[Frame]:
        """The sharpest frame of each interval that has one."""
        if not interval_s > 0:
            raise InputError(f"The interval between frames must be positive, not {interval_s:g} s.")
        for _, frames in groupby(self.frames(), lambda frame: (frame.time_s + 1e-6) // interval_s):
            yield max(frames, key=lambda frame: frame.sharpness)

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        if not self.path.is_file():
            raise InputError(
                f"{self.path} does not exist." if not self.path.exists() else f"{self.path} is a folder."
            )
        try:
            container = av.open(str(self.path.resolve()), container_options=_OPEN_OPTIONS)
        except av.FFmpegError:
            # An MP4's index is usually written last, so one that is cut short cannot be opened at all.
            raise InputError(f"{self.path} is cut short or damaged, or is not a video.") from None
        with container:
            if not container.streams.video:
                raise InputError(f"{self.path} holds no video stream.")
            yield container


def write_video(path: Path, frames: Iterable[tuple[float, NDArray]], fps: float, crf: int = 23) -> None:
    """An MP4 of each frame's time in seconds and its picture. All have one size, with even sides."""
    with atomic_write(path) as file, av.open(file, "w", "mp4") as container:
        options = {"crf": str(crf), "preset": "superfast"}
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        codec, tick = stream.codec_context, -1
        codec.time_base, codec.colorspace = _TICK_S, _BT709
        for time_s, rgb in frames:
            if tick < 0:
                codec.height, codec.width = rgb.shape[:2]
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.pts = tick = max(tick + 1, round(time_s / _TICK_S))  # some files repeat a timestamp
            frame.time_base = _TICK_S
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _duration_s(container: InputContainer) -> float:
    stream = container.streams.video[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    # Matroska keeps a stream's length as a tag; the file's own may be that of a longer sound track.
    clock = stream.metadata.get("DURATION", "").split(":")
    if len(clock) == 3 and "".join(clock).replace(".", "", 1).isdecimal():
        return 3600 * float(clock[0]) + 60 * float(clock[1]) + float(clock[2])
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0.0
