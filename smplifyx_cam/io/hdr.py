"""HDR video (ITU-R BT.2100, as phones record it) to ordinary sRGB."""

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

PQ, HLG = HDR_TRANSFERS = (16, 18)
"""The codes of ITU-T H.273, which FFmpeg reports."""

_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_KNEE = 0.7
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
# Linear light is held in 16 bits, with paper white at this level and room for highlights above it.
_WHITE_LEVEL = 16384
_UNIT_GAIN = 16384


def tone_mapped(rgb16: NDArray, transfer: int) -> NDArray[np.uint8]:
    """(height, width, 3) of 16-bit signal. Shades up to near paper white are kept, and highlights roll off."""
    linear: NDArray = _to_linear(transfer).take(rgb16)
    if transfer == HLG:  # its display gamma acts on the luminance; on each channel it would redden skin
        luminance: NDArray = cv2.transform(linear, _BT2020_LUMINANCE)
        gain = _hlg_gain().take(luminance)
        linear = cv2.multiply(linear, cv2.cvtColor(gain, cv2.COLOR_GRAY2RGB), scale=1 / _UNIT_GAIN)
    in_bt709: NDArray = cv2.transform(linear, _BT2020_TO_BT709)
    return _to_srgb().take(in_bt709)


@cache
def _to_linear(transfer: int) -> NDArray[np.uint16]:
    """The display's light for PQ; for HLG the scene's, over the whole 16 bits."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578)
        level = nits / _WHITE_NITS * _WHITE_LEVEL
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        level = 2**16 * np.where(signal <= 0.5, signal**2 / 3, bright)
    return np.rint(level).clip(max=2**16 - 1).astype(np.uint16)


@cache
def _hlg_gain() -> NDArray[np.uint16]:
    """From the scene's light to the display's, by the scene's luminance."""
    peak = _HLG_PEAK_NITS / _WHITE_NITS * _WHITE_LEVEL / 2**16
    return np.rint(_UNIT_GAIN * peak * np.linspace(0, 1, 2**16) ** 0.2).astype(np.uint16)


@cache
def _to_srgb() -> NDArray[np.uint8]:
    light = np.arange(2**16) / _WHITE_LEVEL
    light = np.where(light < _KNEE, light, _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE)))
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)
