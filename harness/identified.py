"""Objects that carry a patient's name, ID and birth date in every place that could hold them."""

from pydicom import Dataset, config

from harness import objects

FAMILY, GIVEN, ID, BORN = "Quetzalcoatl", "Wilhelmina", "ZX4417290", "19470623"
TEXT = f"{FAMILY} {GIVEN}; {ID}; {BORN} 23/06/1947"
FINDINGS = dict.fromkeys(["note", "histology_text", "histology_source", "specimen", "size"], TEXT)
_TYPED = (
    *("StudyDescription", "SeriesDescription", "ImageComments", "PatientComments"),
    *("InstitutionName", "Manufacturer", "ManufacturerModelName", "DeviceSerialNumber"),
)
_SOUGHT = [
    word.lower().encode(encoding)
    for word in (FAMILY, GIVEN, ID, BORN, "23/06/1947", "1947-06-23")
    for encoding in ("ascii", "utf-16-le")
]


def image(jpeg, exam="exam", number=1):
    """The patient's VL Endoscopic Image of a JPEG file's bytes, to which a comment is added."""
    comment = b"\xff\xfe" + (len(TEXT) + 2).to_bytes(2) + TEXT.encode()
    after_jfif = 4 + int.from_bytes(jpeg[4:6])
    jpeg = jpeg[:after_jfif] + comment + jpeg[after_jfif:]
    header = {"PatientName": f"{FAMILY}^{GIVEN}", "PatientID": ID, "PatientBirthDate": BORN}
    header |= {"PatientSex": "F", "StudyDate": "20240115", "AccessionNumber": ID}
    dataset = objects.image(jpeg, exam, number, **header, **dict.fromkeys(_TYPED, TEXT))
    inner, outer = Dataset(), Dataset()
    with config.disable_value_validation():
        inner.CodeMeaning = outer.RequestedProcedureDescription = TEXT
    outer.RequestedProcedureCodeSequence = [inner]
    for level in dataset, outer, inner:
        level.private_block(0x0009, "TOWER", create=True).add_new(1, "LO", TEXT)
    dataset.RequestAttributesSequence = [outer]
    assert TEXT.encode() in dataset.PixelData
    return dataset


def found_in(data):
    """The identifiers in these bytes, in any case, as single or double bytes."""
    data = data.lower()
    return [word for word in _SOUGHT if word in data]
