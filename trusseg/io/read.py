"""The one way in for images and masks, with the checks that every format shares."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from trusseg.errors import InputError, one_line
from trusseg.io.image import LPS_TO_RAS, MAX_SLICES, Image, check_size
from trusseg.io.nifti import DAMAGE, grid_header, read_nifti

NIFTI_SUFFIXES = (".nii.gz", ".nii")
SUFFIXES = (*NIFTI_SUFFIXES, ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
FORMATS = "NIfTI (.nii, .nii.gz), NRRD (.nrrd, .nhdr) or MetaImage (.mha, .mhd)"
SPACING_FIX = "give the true pixel size in millimetres with --spacing X Y [Z], or correct the header"

MIN_WIDTH_MM, MAX_WIDTH_MM = 10, 1000
MAX_WIDTH_AT_1_MM = 200
MIN_PIXEL_MM, MAX_PIXEL_MM = 0.02, 3


def _read_file(path: Path) -> Image:
    name = path.name.lower()
    if not path.is_file():
        raise InputError(f"{path}: there is no such file; check the path")
    if not name.endswith(SUFFIXES):
        raise InputError(f"{path}: not an image that trusseg reads; convert it to {FORMATS}")
    try:
        if name.endswith(NIFTI_SUFFIXES):
            image = read_nifti(path)
        else:
            from trusseg.io.itk import read_itk  # NIfTI must work without SimpleITK.

            image = read_itk(path)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path}: permission to read it is denied; change its permissions") from error
    except DAMAGE as error:
        raise InputError(
            f"{path}: the file is truncated, damaged or not an image ({one_line(error)}); copy or export it again"
        ) from error
    return _checked(image)


def _checked(image: Image) -> Image:
    """Refuse voxels that are no numbers, and an affine that is no geometry."""
    voxels, axes = image.voxels, image.affine[:3, :3]
    if voxels.dtype.kind not in "biuf":
        raise InputError(f"{image.name}: its voxels are of type {voxels.dtype}; save it as a grey-level B-mode image")
    if voxels.dtype.kind == "f" and (count := voxels.size - np.count_nonzero(np.isfinite(voxels))):
        raise InputError(f"{image.name}: {count} voxels are NaN or infinite; set them to the background value")
    if not np.isfinite(image.affine).all() or abs(np.linalg.det(axes)) <= 0.1 * image.spacing_mm.prod():
        raise InputError(f"{image.name}: the affine in its header is degenerate; export it again with its geometry")
    return image


def _as_scan(image: Image, spacing: Sequence[float] | None, orientation: str | None) -> Image:
    """Apply the user's geometry, then refuse one that no transrectal scan has."""
    if orientation is not None:
        image = image.with_orientation(orientation)
    if spacing is not None:
        image = image.with_spacing(spacing)
    name, plane = image.name, image.plane_axes
    pixels, pixel_mm = np.take(image.voxels.shape, plane), image.spacing_mm[plane]
    width_mm = pixels * pixel_mm
    if pixels.min() == 1:
        raise InputError(
            f"{name}: by its header this is one sagittal or coronal slice, and only axial ones are segmented; "
            "if it is axial, give the directions of its axes with --orientation, as in LPS"
        )
    if not all(image.known_steps[axis] for axis in plane):
        raise InputError(f"{name}: its header gives no pixel size; {SPACING_FIX}")
    if spacing is None and np.allclose(pixel_mm, 1) and width_mm.max() > MAX_WIDTH_AT_1_MM:
        raise InputError(
            f"{name}: its spacing of 1 mm looks like a default, and would make the scan {width_mm.max():.0f} mm wide; "
            f"{SPACING_FIX}"
        )
    plausible_width = MIN_WIDTH_MM <= width_mm.min() <= width_mm.max() <= MAX_WIDTH_MM
    # Either direction of a volume's axial plane may be the coarse one that it was swept in.
    if not plausible_width or not MIN_PIXEL_MM <= pixel_mm.min() <= MAX_PIXEL_MM:
        raise InputError(
            f"{name}: a spacing of {pixel_mm[0]:.3g} x {pixel_mm[1]:.3g} mm makes the axial slices "
            f"{width_mm[0]:.3g} x {width_mm[1]:.3g} mm, which no transrectal scan is; {SPACING_FIX}"
        )
    if (slices := image.voxels.shape[image.slice_axis]) > MAX_SLICES:
        raise InputError(f"{name}: its {slices} slices are over the limit of {MAX_SLICES}; split it")
    return image


def read_image(path: str | Path, spacing: Sequence[float] | None = None, orientation: str | None = None) -> Image:
    """Read a scan. `spacing` and `orientation` replace the header's: see `Image.with_spacing`, `with_orientation`."""
    return _as_scan(_read_file(Path(path)), spacing, orientation)


def image_from_array(voxels: np.ndarray, spacing: Sequence[float] | None, orientation: str | None = None) -> Image:
    """Wrap an array indexed (x, y) or (x, y, z), whose axes run towards LPS unless `orientation` says otherwise."""
    name = "the array"
    check_size(name, voxels.shape)
    if spacing is None:
        raise InputError(f"{name}: it has no pixel size; give spacing=(x, y) or spacing=(x, y, z), in millimetres")
    shape = voxels.shape[:3]
    image = Image(name, voxels.reshape((*shape, 1)[:3]), LPS_TO_RAS, (False,) * 3, grid_header(shape, LPS_TO_RAS))
    image = _as_scan(_checked(image), spacing, orientation)
    return replace(image, grid=grid_header(shape, image.affine))


def read_mask(path: str | Path, label: int | None = None, *, if_several: bool = False) -> Image:
    """Read a label image as booleans: the voxels equal to `label` or, without one, to its only non-zero value.

    With `if_several`, `label` is ignored for a file that has only one such value.
    """
    image = _read_file(Path(path))
    mask = image.voxels != 0
    values = np.unique(image.voxels.T[mask.T])
    if label is not None and (len(values) > 1 or not if_several):
        mask = image.voxels == label
    elif len(values) > 1:
        listed = ", ".join(f"{value:g}" for value in values[:6]) + ", ..." * (len(values) > 6)
        raise InputError(f"{path}: it holds several label values ({listed}); choose one with --label VALUE")
    return replace(image, voxels=mask)


def check_same_grid(image: Image, reference: Image) -> None:
    """Require the same voxel centres, to a tenth of a voxel. The order and direction of the axes may differ."""
    shape, expected = image.axial(image.voxels).shape, reference.axial(reference.voxels).shape
    corners = np.array(list(np.ndindex(2, 2, 2))) * np.subtract(shape, 1)
    moved = apply_affine(np.linalg.inv(reference.axial_affine) @ image.axial_affine, corners)
    if shape != expected:
        cause = f"size {image.stored_shape} against {reference.stored_shape}"
    elif np.abs(moved - corners).max() > 0.1:
        cause = "same size, but another spacing, origin or direction"
    else:
        return
    raise InputError(f"{image.name}: it is on another grid than {reference.name} ({cause}); resample it to that grid")
