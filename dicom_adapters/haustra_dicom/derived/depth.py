"""A depth map as a Secondary Capture image (PS3.3 A.8.1)."""

from fractions import Fraction

import highdicom
from pydicom import Dataset

from haustra.arrays import U8
from haustra.pacs.results.sources import Source
from haustra_dicom.derived import provenance
from haustra_dicom.derived.identity import Edition, common_arguments, identify
from haustra_dicom.derived.imported_image import derived_uid

_SERIES_NUMBER = 9001
_MEANING = (
    "Relative depth, estimated by a network from one frame: 1 is nearest, 255 is farthest, and 0 "
    "is outside the field of view. It has no unit, gives no size, and cannot be compared between "
    "frames. For research and reference, not diagnosis."
)


def depth_image(source: Source, grey: U8, aspect: float, edition: Edition) -> Dataset:
    """`grey` is the (height, width) map of the source's frame, and `aspect` its pixels' shape."""
    image = highdicom.sc.SCImage(
        grey,
        "MONOCHROME2",
        8,
        "PATIENT",
        series_instance_uid=derived_uid("depth maps", source.filing.study_uid),
        series_number=_SERIES_NUMBER,
        series_description=provenance.DEPTH_SERIES,
        sop_instance_uid=edition.uid(),
        instance_number=max(source.instance_number or 1, 1),
        patient_orientation=("L", "F"),
        **common_arguments(source.filing, edition),
    )
    identify(image, source.filing)
    # highdicom insists on an orientation, but an endoscope's view has none that is known.
    image.PatientOrientation, image.Laterality = [], ""
    image.ConversionType = "WSD"
    image.DateOfSecondaryCapture = image.ContentDate
    image.TimeOfSecondaryCapture = image.ContentTime
    image.ImageComments = image.DerivationDescription = _MEANING
    image.BurnedInAnnotation = "NO"
    image.WindowCenter, image.WindowWidth = 128, 256
    if (shape := Fraction(aspect).limit_denominator(1000)) != 1:
        image.PixelAspectRatio = [shape.denominator, shape.numerator]
    purpose = highdicom.sr.CodedConcept(
        "121322", "DCM", "Source image for image processing operation"
    )
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.sop_class
    reference.ReferencedSOPInstanceUID = source.uid
    if source.multi_frame:
        reference.ReferencedFrameNumber = source.frame.number
    reference.PurposeOfReferenceCodeSequence = [purpose]
    image.SourceImageSequence = [reference]
    return image
