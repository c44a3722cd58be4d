"""The only way from a scan's voxels to a picture: it shows the fan and nothing around it, and covers any text."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import PIL.Image
from scipy import ndimage

from trusseg.geometry.boxes import bounding_box
from trusseg.geometry.contours import isolines
from trusseg.geometry.image import Image
from trusseg.results.burnt_in_text import find_text
from trusseg.steps.fan import find_fan

_MOST_PIXELS = 448  # Along either side of a picture.
_FAN_PIXEL_MM = 0.8  # The fan is looked for at this resolution.
_SAMPLED_SLICES = 24  # The fan and the grey scale come from this many slices at most.
_COVER_GREY = 40
_THREADS = 2  # Looking for text is most of the work, and half of that runs outside Python's lock.


@dataclass(frozen=True, eq=False, repr=False)
class Pictures:
    """Axial slices that are safe to show.

    Attributes:
        pixels: uint8, with axes (left, posterior, slice). Large scans are reduced.
        box: the part of `image.axial`'s X and Y that they span.
        steps_mm: the size of the scan's own pixels along X and Y.
        has_covers: whether any text was covered.
    """

    pixels: np.ndarray
    box: tuple[slice, ...]
    steps_mm: np.ndarray
    has_covers: bool

    @property
    def size_mm(self) -> tuple[float, float]:
        """Their width and height."""
        width, height = self.steps_mm * [side.stop - side.start for side in self.box]
        return round(float(width), 2), round(float(height), 2)

    def outline(self, mask: np.ndarray) -> str:
        """`svg_outline` of one slice's (X, Y) mask on the scan's axial grid, to lay over a picture of `size_mm`."""
        return svg_outline(mask[self.box], self.steps_mm)


def svg_outline(mask: np.ndarray, steps_mm: np.ndarray) -> str:
    """The SVG path around an (across, down) mask, in millimetres from the outer corner of its first pixel."""
    if not mask.any():
        return ""
    across, down = bounding_box(mask)
    path = ""
    for line in isolines(mask[across, down] > 0):
        corners = line[np.roll(line, 1) + np.roll(line, -1) != 2 * line]
        points = (np.column_stack([corners.real + across.start, corners.imag + down.start]) + 0.5) * steps_mm
        path += "M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in points.tolist()) + "Z"
    return path


def data_url(picture: PIL.Image.Image, kind: str, **options: Any) -> str:
    """A picture in a format such as "png", as a URL that holds it whole."""
    encoded = io.BytesIO()
    picture.save(encoded, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def jpeg_url(pixels: np.ndarray) -> str:
    """An (across, down) uint8 picture as a URL that holds it whole."""
    return data_url(PIL.Image.fromarray(pixels.T), "jpeg", quality=85)


def without_text(picture: np.ndarray) -> np.ndarray:
    """A 2D uint8 picture with its text painted over."""
    return np.where(find_text(picture), _COVER_GREY, picture)


def _resized(plane: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """A 2D array as float32 of this shape, over the same field."""
    picture = PIL.Image.fromarray(np.ascontiguousarray(plane.T, np.float32))
    return np.asarray(picture.resize(tuple(shape), PIL.Image.Resampling.HAMMING)).T  # type: ignore[arg-type]


def _fan_of(mean: np.ndarray, steps_mm: np.ndarray) -> np.ndarray:
    """The fan in the (X, Y) mean of the slices; empty if there is none."""
    coarse = _resized(mean, np.maximum(np.multiply(mean.shape, steps_mm) / _FAN_PIXEL_MM, 1).astype(int))
    coarse = np.maximum(coarse - np.percentile(coarse, 1), 0)
    # Scanners write names on panels whose rows are each of one grey, and which would pass for tissue by brightness.
    spread = ndimage.maximum_filter1d(coarse, 9, axis=0) - ndimage.minimum_filter1d(coarse, 9, axis=0)
    is_even = (spread < 1e-4 * coarse.max()) & (coarse > 0)
    is_panel = ndimage.binary_dilation(ndimage.binary_opening(is_even))  # A grid's lines are too thin to count.
    fan = find_fan(np.where(is_panel, 0, coarse)[..., None], _FAN_PIXEL_MM)
    # Its rim goes too: where a picture was cropped through a line of text, too little of that is left to recognise.
    inner = ndimage.binary_erosion(fan, iterations=3).astype(np.float32)
    return _resized(ndimage.gaussian_filter(inner, 1), mean.shape) > 0.5


def safe_pictures(image: Image, gland: np.ndarray, slices: Sequence[int] | None = None) -> Pictures:
    """Pictures of a scan's axial slices, cropped to the fan, black around it, and with burnt-in text covered.

    Args:
        image: the scan.
        gland: an (X, Y, Z) mask on the grid of `image.axial`. It stays in view even if it lies outside the fan.
        slices: the Z indices to draw; by default all.
    """
    voxels, steps_mm = image.axial(image.ultrasound), image.axial_spacing_mm[:2]
    sample = voxels[..., :: -(-voxels.shape[2] // _SAMPLED_SLICES)]
    mean = sample.mean(axis=2, dtype=np.float32)
    shown = _fan_of(mean, steps_mm) | gland.any(axis=2)
    box = bounding_box(shown) if shown.any() else tuple(slice(0, side) for side in shown.shape)
    size = np.array(shown[box].shape)
    shape = np.maximum(np.round(size * min(1, _MOST_PIXELS / size.max())), 1).astype(int)
    black, white = np.percentile(sample[::3, ::3][shown[::3, ::3]], (1, 99.7)) if shown[::3, ::3].any() else (0, 0)

    def draw(plane: np.ndarray) -> np.ndarray:
        grey = (_resized(plane[box], shape) - np.float32(black)) * np.float32(255 / ((white - black) or 1))
        return grey.clip(0, 255).astype(np.uint8)

    # Text that is too faint to find on one slice stands out in their mean. It is found before the fan cuts it short.
    on_every_slice = find_text(draw(mean)) if voxels.shape[2] > 1 else False
    inside = _resized(shown[box], shape) > 0.5
    chosen = range(voxels.shape[2]) if slices is None else slices
    pixels = np.empty((*shape, len(chosen)), np.uint8, order="F")

    def put_in(index: int) -> bool:
        """Draw one of the chosen slices. Returns whether it has text to cover."""
        picture = draw(voxels[..., chosen[index]])
        text = find_text(picture) | on_every_slice
        pixels[..., index] = np.where(text, _COVER_GREY, picture) * inside
        return bool((text & inside).any())

    with ThreadPoolExecutor(_THREADS) as pool:
        have_text = list(pool.map(put_in, range(len(chosen))))
    return Pictures(pixels, box, steps_mm, any(have_text))
