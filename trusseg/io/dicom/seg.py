"""Writing a DICOM Segmentation, through highdicom."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid

from trusseg.io.appearance import ORGAN_CODES
from trusseg.io.dicom.files import frame_count
from trusseg.io.dicom.reference import (
    Reference,
    Structure,
    item,
    patient_and_study,
    plane_attributes,
    save_instance,
    series_description,
)
from trusseg.version import __version__

_ANATOMY = hd.sr.CodedConcept("91723000", "SCT", "Anatomical Structure")
_REGION = hd.sr.CodedConcept("309825002", "SCT", "Spatial and Relational Concept")
_UNCLASSIFIED = ("130048", "DCM", "Unclassified Volume")
_ARTIFICIAL_INTELLIGENCE = hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")


class _Masks(np.ndarray):
    """(frame, row, column, segment). highdicom adds the segments up, by default in 8 bytes a voxel where 1 will do."""

    def sum(self, axis: Any = None, **options: Any) -> Any:  # type: ignore[override]
        over_segments = self.ndim == 4 and axis == -1
        return np.asarray(self).sum(axis, **{"dtype": np.uint8 if over_segments else None, **options})


def _sources(reference: Reference) -> list[Dataset]:
    """Stand-ins for the referenced files with what highdicom reads, whole and valid, as real exports seldom have it."""
    sources: dict[str, Dataset] = {}
    for index, frame in sorted(enumerate(reference.frames), key=lambda pair: pair[1].place):
        header = frame.header
        measures, orientation, position = plane_attributes(reference.affine, index)
        if (source := sources.get(header.SOPInstanceUID)) is None:
            source = sources[header.SOPInstanceUID] = patient_and_study(header)
            for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "Rows", "Columns"):
                source[keyword] = header[keyword]
            # highdicom knows no retired or private class. `_restore_classes` puts the true one back.
            source.SOPClassUID = uid.EnhancedUSVolumeStorage if frame_count(header) > 1 else uid.UltrasoundImageStorage
            source.LossyImageCompression = "01" if header.get("LossyImageCompression") == "01" else "00"
            if frame_count(header) > 1:
                shared = item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
                source.SharedFunctionalGroupsSequence, source.PerFrameFunctionalGroupsSequence = [shared], []
                source.NumberOfFrames = frame_count(header)
        if frame_count(header) > 1:
            source.PerFrameFunctionalGroupsSequence.append(item(PlanePositionSequence=[position]))
        else:
            for part in (measures, orientation, position):
                source.update(part)
    return list(sources.values())


def _restore_classes(segmentation: Dataset, reference: Reference) -> None:
    """Give each reference to a source image that image's own SOP class."""
    classes = {frame.header.SOPInstanceUID: frame.header.SOPClassUID for frame in reference.frames}
    for sequence in (element.value for element in segmentation.iterall() if element.VR == "SQ"):
        for entry in sequence:
            if sop_class := classes.get(entry.get("ReferencedSOPInstanceUID")):
                entry.ReferencedSOPClassUID = sop_class


def write_seg(
    path: Path, structures: Sequence[Structure], reference: Reference, description: str, needs_review: bool = False
) -> None:
    """Of the BINARY type, which older readers know too, with a frame for every slice."""
    algorithm = hd.AlgorithmIdentificationSequence("trusseg", _ARTIFICIAL_INTELLIGENCE, __version__)
    segments = []
    for number, structure in enumerate(structures, 1):
        appearance = structure.appearance
        is_organ = appearance.type == "ORGAN" or appearance.code in ORGAN_CODES.values()
        category, kind = _ANATOMY if is_organ else _REGION, hd.sr.CodedConcept(*appearance.code or _UNCLASSIFIED)
        colour = hd.color.CIELabColor.from_rgb(*appearance.colour)
        segments.append(
            hd.seg.SegmentDescription(
                number, structure.name, category, kind, "AUTOMATIC", algorithm, display_color=colour
            )
        )
        segments[-1].SegmentDescription = structure.described(description)
    in_file_order = np.argsort([frame.place for frame in reference.frames], kind="stable")
    frames = [reference.arrange(structure.mask).T for structure in structures]
    masks = np.array([[each[index] for index in in_file_order] for each in frames], np.uint8)
    sources = _sources(reference)
    segmentation = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=np.moveaxis(masks, 0, -1).view(_Masks),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_instance_uid=uid.generate_uid(None),
        series_number=901,
        sop_instance_uid=uid.generate_uid(None),
        instance_number=1,
        manufacturer="trusseg",
        manufacturer_model_name="trusseg",
        software_versions=__version__,
        device_serial_number="0",
        content_label="UNAPPROVED",
        content_description="Automatic and unapproved",
        series_description=series_description(needs_review),
        omit_empty_frames=False,
    )
    _restore_classes(segmentation, reference)
    segmentation.SpecificCharacterSet = sources[0].SpecificCharacterSet
    save_instance(path, segmentation, [description, *(text for structure in structures for text in structure.texts)])
