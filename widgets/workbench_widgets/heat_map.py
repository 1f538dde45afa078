"""An array as a small picture, and the legend of its colours. Both suit a static form as they are."""

import base64
import struct
import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from workbench_widgets.markup import MUTED, RULE, Html, div, joined, span, tag

WIDTH, HEIGHT = 192, 96
"""The size of a map, in pixels. An array with more columns or rows than this is pooled."""
_LARGEST_CELL = 24

# Lightness runs one way from zero in both ramps, so magnitudes can be read without telling hues apart.
_ONE_SIGN = ((247, 244, 236), (240, 170, 110), (200, 70, 50), (90, 10, 40))
_BOTH_SIGNS = ((10, 45, 100), (45, 115, 190), (140, 190, 225), *_ONE_SIGN)
_NOT_FINITE = (0, 200, 90)

_MARK_SIZE = 7
_UPRIGHT = np.tile(np.arange(_MARK_SIZE - 2) == 2, (_MARK_SIZE - 2, 1))
_DIAGONAL = np.eye(_MARK_SIZE - 2, dtype=bool)
_MARKS = (
    ("NaN", np.nan, _DIAGONAL | _DIAGONAL[::-1]),
    ("+∞", np.inf, _UPRIGHT | _UPRIGHT.T),
    ("\N{MINUS SIGN}∞", -np.inf, _UPRIGHT.T),
)
"""What is not finite has a cross, a plus or a minus drawn on its colour."""


@dataclass(frozen=True, slots=True)
class Scale:
    """The values at the two ends of the colours. Maps that are to be compared share one."""

    low: float
    high: float
    has_non_finite: bool = False
    has_finite: bool = True

    @classmethod
    def of(cls, *arrays: Any) -> Self:
        values = np.concatenate([_pooled(array, WIDTH, HEIGHT).ravel() for array in arrays])
        finite = values[np.isfinite(values)]
        bound = float(np.abs(finite).max(initial=0))
        return cls(-bound if (finite < 0).any() else 0.0, bound, finite.size < values.size, finite.size > 0)

    def colours(self, values: Any) -> Any:
        """An RGB triple for each value."""
        ramp = np.array(_BOTH_SIGNS if self.low < 0 else _ONE_SIGN)
        bound = self.high or 1.0
        stops = np.linspace(self.low / bound, 1, len(ramp))
        is_finite = np.isfinite(values)
        shares = np.where(is_finite, values, 0) / bound
        channels = np.stack([np.interp(shares, stops, channel) for channel in ramp.T], axis=-1)
        return np.where(is_finite[..., None], channels.round(), _NOT_FINITE).astype(np.uint8)


def heat_map(array: Any, scale: Scale, label: str, width: int = WIDTH, height: int = HEIGHT) -> Html:
    """The last axis runs across, and all the others down. `label` is for readers who cannot see it."""
    smallest_cell = _MARK_SIZE if scale.has_non_finite else 1
    cells = _pooled(array, width // smallest_cell, height // smallest_cell)
    if not cells.size:
        return div("no elements", style=MUTED)
    rows, columns = cells.shape
    cell = min(height // rows, _LARGEST_CELL), min(width // columns, _LARGEST_CELL)
    return _image(_painted(cells, scale, *cell), label)


def legend(scale: Scale) -> Html:
    parts = []
    if scale.high:
        ramp = scale.colours(np.tile(np.linspace(scale.low / 2, scale.high / 2, 64) * 2, (8, 1)))
        parts.append(joined(f"{scale.low:.3g} ", _image(ramp, "to"), f" {scale.high:.3g}"))
    elif scale.has_finite:
        parts.append(_swatch("0", 0.0, scale))
    if scale.has_non_finite:
        parts += [_swatch(name, value, scale) for name, value, _ in _MARKS]
    unbroken = (span(part, style="display:inline-block;margin-right:10px") for part in parts)
    return div(*unbroken, style="font-size:11px")


def _swatch(name: str, value: float, scale: Scale) -> Html:
    return joined(_image(_painted(np.array([[value]]), scale, 14, 14), "a mark for"), f" {name}")


def _painted(cells: Any, scale: Scale, cell_height: int, cell_width: int) -> Any:
    pixels = scale.colours(cells).repeat(cell_height, axis=0).repeat(cell_width, axis=1)
    zoom = min(cell_height, cell_width) // _MARK_SIZE
    for _, value, small in _MARKS if zoom else ():
        mark = small.repeat(zoom, axis=0).repeat(zoom, axis=1)
        margins = [
            (spare // 2, spare - spare // 2) for spare in np.subtract((cell_height, cell_width), mark.shape)
        ]
        pixels[np.kron(np.isclose(cells, value, equal_nan=True), np.pad(mark, margins))] = 0
    return pixels


def _pooled(array: Any, columns: int, rows: int) -> Any:
    """A matrix that fits a map. A cell keeps its most extreme element, as a mean would hide one outlier."""
    values = np.atleast_1d(np.asarray(array))
    if not values.size:
        return np.empty((0, 0))
    cells = values.reshape(-1, values.shape[-1])
    cells = cells if cells.dtype == np.float32 else cells.astype(np.float64)
    for axis, limit in (1, columns), (0, rows):
        if cells.shape[axis] > limit:
            starts = np.arange(limit) * cells.shape[axis] // limit
            least, most = (pick.reduceat(cells, starts, axis) for pick in (np.minimum, np.maximum))
            cells = np.where(-least > most, least, most)
    return cells.astype(np.float64)


def _image(pixels: Any, label: str) -> Html:
    source = f"data:image/png;base64,{base64.b64encode(_png(pixels)).decode()}"
    return tag("img", src=source, alt=label, style=f"border:{RULE};max-width:98%;vertical-align:middle")


def _png(pixels: Any) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    eight_bit_rgb = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    unfiltered = b"".join(b"\0" + row.tobytes() for row in pixels)
    chunks = chunk(b"IHDR", eight_bit_rgb), chunk(b"IDAT", zlib.compress(unfiltered)), chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
