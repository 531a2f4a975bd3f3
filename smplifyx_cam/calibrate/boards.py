"""Chessboards and ChArUco boards: finding their corners, and drawing one to print."""

import re
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError

_SEARCH_SIDE_PX = 1280
_MIN_CORNERS = 8
_SUBPIXEL_STOP = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 40, 0.001)


@dataclass(frozen=True, eq=False)
class Corners:
    on_board_m: NDArray
    """(n, 3), with z = 0."""
    pixels: NDArray
    """(n, 2)."""


@dataclass(frozen=True)
class Chessboard:
    columns: int
    rows: int
    """Inner corners, as OpenCV counts them."""
    square_m: float

    def __str__(self) -> str:
        return f"chessboard of {self.columns}x{self.rows} inner corners"

    @property
    def squares(self) -> tuple[int, int]:
        return self.columns + 1, self.rows + 1

    def find(self, grey: NDArray) -> Corners | None:
        small, shape = _shrunk(grey, _SEARCH_SIDE_PX), (self.columns, self.rows)
        flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
        found, rough = cv2.findChessboardCorners(small, shape, flags=flags)
        if not found:  # slower, but it copes with blur and with a narrow margin
            found, rough = cv2.findChessboardCornersSB(small, shape, flags=cv2.CALIB_CB_NORMALIZE_IMAGE)
        if not found:
            return None
        x, y = np.meshgrid(np.arange(self.columns), np.arange(self.rows))
        on_board = np.stack([x, y, 0 * x], -1).reshape(-1, 3) * self.square_m
        return Corners(on_board.astype(np.float32), _refined(grey, small, rough))

    def draw(self, square_px: int) -> NDArray:
        white = np.indices(self.squares[::-1]).sum(0) % 2
        return np.kron(white * 255, np.ones((square_px, square_px))).astype(np.uint8)


@dataclass(frozen=True)
class CharucoBoard:
    columns: int
    rows: int
    """Squares, as OpenCV counts them."""
    square_m: float
    marker_m: float
    dictionary: str

    def __str__(self) -> str:
        return f"ChArUco board of {self.columns}x{self.rows} squares ({self.dictionary})"

    @property
    def squares(self) -> tuple[int, int]:
        return self.columns, self.rows

    def find(self, grey: NDArray) -> Corners | None:
        small = _shrunk(grey, 2 * _SEARCH_SIDE_PX)  # markers need more pixels than corners do
        # Boards are also printed in negative, to save ink.
        for picture in (small, 255 - small):
            markers, ids, _ = cv2.aruco.ArucoDetector(self._layouts[0].getDictionary()).detectMarkers(picture)
            for board in self._layouts if ids is not None and len(ids) >= 4 else ():
                rough, corner_ids, _, _ = cv2.aruco.CharucoDetector(board).detectBoard(
                    picture, markerCorners=markers, markerIds=ids
                )
                if corner_ids is None or len(corner_ids) < _MIN_CORNERS:
                    continue
                if not board.checkCharucoCornersCollinear(corner_ids):
                    on_board = np.array(board.getChessboardCorners(), np.float32)[
                        corner_ids.ravel().astype(int)
                    ]
                    margin = (1 - self.marker_m / self.square_m) / 2
                    return Corners(on_board, _refined(grey, small, rough, margin))
        return None

    def draw(self, square_px: int) -> NDArray:
        return self._layouts[0].generateImage((self.columns * square_px, self.rows * square_px))

    @cached_property
    def _layouts(self) -> list[cv2.aruco.CharucoBoard]:
        """OpenCV before 4.6 coloured boards with an even number of rows the other way round."""
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, self.dictionary))
        if self.columns * self.rows // 2 > len(dictionary.bytesList):
            raise InputError(f"{self.dictionary} has too few markers for {self.columns}x{self.rows} squares.")
        boards = []
        for legacy in (False, True) if self.rows % 2 == 0 else (False,):
            boards.append(cv2.aruco.CharucoBoard(self.squares, self.square_m, self.marker_m, dictionary))
            boards[-1].setLegacyPattern(legacy)
        return boards


Board = Chessboard | CharucoBoard


def describe_board(
    size: str, square_mm: float, charuco: str | None = None, marker_mm: float | None = None
) -> Board:
    """From what a user types: "9x6", and for ChArUco a dictionary such as "4x4_50"."""
    counts = re.fullmatch(r"\s*(\d{1,2})\s*[x\N{MULTIPLICATION SIGN},]\s*(\d{1,2})\s*", size.lower())
    columns, rows = map(int, counts.groups()) if counts else (0, 0)
    if min(columns, rows) < 3:
        raise InputError(f"--board is two counts from 3 to 99, such as 9x6, not {size!r}.")
    if not 1 <= square_mm <= 5000:
        raise InputError(f"--square-mm is a square's side in millimetres, such as 25, not {square_mm:g}.")
    if charuco is None:
        if marker_mm is not None:
            raise InputError("--marker-mm is for a ChArUco board; name its dictionary with --charuco.")
        return Chessboard(columns, rows, square_mm / 1000)
    dictionary = "DICT_" + charuco.upper().removeprefix("DICT_")
    if not hasattr(cv2.aruco, dictionary):
        raise InputError(f"Unknown ArUco dictionary {charuco!r}; usual ones are 4x4_50, 5x5_100 and 6x6_250.")
    marker_mm = 0.75 * square_mm if marker_mm is None else marker_mm
    if not 0.2 * square_mm <= marker_mm < square_mm:
        raise InputError(f"A marker of {marker_mm:g} mm does not suit a square of {square_mm:g} mm.")
    return CharucoBoard(columns, rows, square_mm / 1000, marker_mm / 1000, dictionary)


def _shrunk(grey: NDArray, side_px: int) -> NDArray:
    size = [max(1, side * side_px // max(*grey.shape, side_px)) for side in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def _refined(grey: NDArray, small: NDArray, rough: NDArray, reach: float = 0.3) -> NDArray:
    """Corners found in `small`, placed in `grey`. `reach` is the share of a square that has no other edge."""
    scale = np.divide(grey.shape, small.shape)[::-1]
    corners = ((rough.reshape(-1, 2) + 0.5) * scale - 0.5).astype(np.float32, order="C")
    apart = np.linalg.norm(corners[:, None] - corners, axis=-1)
    half = int(np.clip(reach * apart[apart > 0].min(initial=1e4), 2, 11 * scale[0]))
    return cv2.cornerSubPix(grey, corners.reshape(-1, 1, 2), (half, half), (-1, -1), _SUBPIXEL_STOP).reshape(
        -1, 2
    )
