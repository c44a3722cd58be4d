"""NIfTI, through nibabel, which unlike ITK accepts a sheared affine."""

import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import ArrayLike

from trusseg.geometry.image import LPS_TO_RAS, Image, check_size, to_grey
from trusseg.runtime.atomic import replacing
from trusseg.runtime.errors import kept_as_edited

# What reading a truncated or foreign file raises.
DAMAGE = (OSError, EOFError, ValueError, KeyError, zlib.error, HeaderDataError, ImageFileError, WrapStructError)

_VOXELS_START, _GZIP_FORMAT = 352, 16 + zlib.MAX_WBITS
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def grid_header(shape: tuple[int, ...], affine: np.ndarray) -> nib.Nifti1Header:
    """A header for a grid whose affine goes from voxel indices to RAS millimetres."""
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")
    return header


def _affine_of(grid: nib.Nifti1Header) -> np.ndarray:
    if grid["sform_code"] > 0:
        affine = grid.get_sform()
        if not affine[:3, 2].any():  # As some programs write a 2D image.
            normal = np.cross(affine[:3, 0], affine[:3, 1])
            affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    elif grid["qform_code"] > 0:
        affine = grid.get_qform()
    else:
        affine = LPS_TO_RAS @ np.diag([*grid["pixdim"][1:4], 1])
    affine[:3] *= _MILLIMETRES.get(grid.get_xyzt_units()[0], 1.0)
    return affine


def as_written(image: Image) -> Image:
    """The image with the geometry that its masks' files have, whatever the user has put in place of the header's."""
    return replace(image, affine=_affine_of(image.grid))


def read_nifti(path: Path) -> Image:
    """Read NIfTI-1 or NIfTI-2. A file with no directions is taken as pictures are: rows downwards, that is LPS."""
    with nib.openers.ImageOpener(str(path)) as stream:
        kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(stream.read(540)) else nib.Nifti1Header
        stream.seek(0)
        # Unchecked, because nibabel's check would replace a missing pixel size with 1 mm.
        header = kind.from_fileobj(stream, check=False)
        if header["magic"] != kind.single_magic:
            raise ValueError("it has no NIfTI header")
        image = from_nifti(str(path), header, nib.arrayproxy.ArrayProxy(stream, header, mmap=False))
        stream.read(1)  # Reaching the end makes gzip verify its checksum.
    return image


def from_nifti(name: str, header: nib.Nifti1Header, stored: ArrayLike) -> Image:
    """An image from a NIfTI header and its voxels, which are loaded only once their size is known to be sound."""
    shape = header.get_data_shape()
    has_channels = len(shape) == 5 and shape[4] <= 4  # As ITK writes colour.
    check_size(name, shape[:4] if has_channels else shape)
    voxels = np.asarray(stored)
    if voxels.dtype.names:
        voxels = to_grey(structured_to_unstructured(voxels))
    elif has_channels:
        voxels = to_grey(voxels)

    grid = nib.Nifti1Header()
    grid.set_data_shape(voxels.shape[:3])
    for field in _GEOMETRY_FIELDS:
        grid[field] = header[field]
    grid["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    steps = np.nan_to_num(np.abs(grid["pixdim"][1:4]), posinf=0)
    grid["pixdim"][1:4] = np.where(steps > 0, steps, 1)

    if grid["sform_code"] > 0:
        steps = nib.affines.voxel_sizes(grid.get_sform())
    affine = _affine_of(grid)
    voxels = voxels.reshape((*voxels.shape, 1)[:3])
    known = tuple(bool(step > 0) and axis < len(shape) for axis, step in enumerate(steps))
    oriented = len(shape) > 2 and max(grid["sform_code"], grid["qform_code"]) > 0
    return Image(name, voxels, affine, known, grid, oriented_by="header" if oriented else None)


def _stamp(voxels: np.ndarray) -> bytes:
    return b"trusseg crc32 %08x" % zlib.crc32(np.ascontiguousarray(voxels.T).data)


def refuse_to_replace_edits(path: Path) -> None:
    """A file that does not hold the voxels that `write_nifti` put there is somebody's work."""
    if not path.exists():
        return
    with suppress(*DAMAGE):
        nifti = nib.Nifti1Image.from_filename(path)
        if nifti.header["descrip"] == _stamp(np.asarray(nifti.dataobj)):
            return
    raise kept_as_edited(path)


def write_nifti(path: Path, voxels: np.ndarray, grid: nib.Nifti1Header) -> None:
    """Write a `.nii.gz` file on `grid`, whole or not at all, with a checksum of its voxels in the description."""
    voxels = np.asfortranarray(voxels.reshape(grid.get_data_shape()))
    header = nib.Nifti1Image(voxels, None, grid, dtype=voxels.dtype).header
    header["descrip"] = _stamp(voxels)
    header.set_slope_inter(1, 0)
    header.set_data_offset(_VOXELS_START)
    stored = np.asarray(voxels, header.get_data_dtype())
    # Coding only runs takes a third of gzip's least time on maps, and makes masks smaller.
    gzip = zlib.compressobj(level=1, wbits=_GZIP_FORMAT, strategy=zlib.Z_RLE)
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(gzip.compress(header.binaryblock.ljust(_VOXELS_START, b"\0")))
        for plane in stored.T:
            file.write(gzip.compress(plane.data))
        file.write(gzip.flush())
