"""The 68 face landmarks on the open body."""

import numpy as np

# Seen from the front, in millimetres from the point between the eyes. The subject's right comes first.
_OUTLINE = [(-70, -5), (-69, -22), (-66, -40), (-62, -58), (-56, -76), (-46, -91), (-33, -102), (-17, -109)]
_BROW = [(-52, 10), (-44, 16), (-33, 18), (-22, 17), (-12, 14)]
_EYE = [(-43, 0), (-35, 3.5), (-26, 3.5), (-17, -2), (-26, -4), (-35, -4)]
_UPPER_LIP, _LOWER_LIP = (49, 50, 51, 52, 53, 61, 62, 63), (55, 56, 57, 58, 59, 65, 66, 67)


def _mirrored(points: list) -> list:
    return [(-x, y) for x, y in reversed(points)]


def _across(half: list, middle_y: float) -> list:
    return [*half, (0, middle_y), *_mirrored(half)]


FRONT_VIEW_MM = np.array(
    [
        *_across(_OUTLINE, -111),
        *_BROW,
        *_mirrored(_BROW),
        *((0, y) for y in (1, -10, -21, -32)),
        *_across([(-12, -45), (-6, -47)], -48),
        *_EYE,
        *_mirrored(_EYE[:4]),
        *_mirrored(_EYE[4:]),
        *_across([(-24, -69), (-15, -64), (-6, -61)], -62),
        *_across([(15, -76), (7, -79.5)], -80),
        *_across([(-20, -69), (-7, -67.5)], -68),
        *_across([(7, -70)], -70),
    ]
)


def face_landmarks(
    vertices: np.ndarray, faces: np.ndarray, between_eyes: np.ndarray, jaw: np.ndarray, eyeball: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Triangle ids (68,) and barycentric weights (68, 3). `jaw` and `eyeball` are skinning weights."""
    grid = np.array([(a, b, 6 - a - b) for a in range(7) for b in range(7 - a)]) / 6
    spots_mm = 1000 * (grid @ vertices[faces] - between_eyes)
    on_jaw, on_skin = jaw[faces] @ grid.T, eyeball[faces] @ grid.T < 0.5
    chosen = []
    for index, target in enumerate(FRONT_VIEW_MM):
        allowed = on_skin.copy()
        if index in _UPPER_LIP + _LOWER_LIP:  # the lips touch, so position alone cannot tell them apart
            allowed &= on_jaw > 0.6 if index in _LOWER_LIP else on_jaw < 0.3
        miss = np.linalg.norm(spots_mm[..., :2] - target, axis=-1) - 0.12 * spots_mm[..., 2].clip(max=40)
        chosen.append(np.where(allowed, miss, np.inf).argmin())
    triangles, spots = np.divmod(chosen, len(grid))
    return triangles, grid[spots]
