"""A small archive with the values that trip up query matching."""

from pydicom import Dataset, uid

from harness.objects import image


def _item(**elements):
    item = Dataset()
    item.update(elements)
    return item


def _code(value, scheme):
    return _item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=f"Code {value}")


_ALPHA = {"PatientName": "Test^Alpha", "PatientID": "A-1", "PatientBirthDate": "19600101"}
EXAMS = {
    "a": _ALPHA | {"StudyDate": "20240105", "StudyTime": "093000", "PatientSex": "F"},
    "b": {
        "PatientName": "TEST^Beta",
        "PatientID": "A_1",
        "StudyDate": "20240301",
        "StudyTime": "141500",
        "StudyDescription": "Colonoscopy",
        "ProcedureCodeSequence": [_code("1", "X"), _code("2", "Y")],
    },
    "c": {"PatientName": "Пример^Гамма", "PatientID": "a%1", "StudyDate": "20250101"},
    "d": {"PatientName": "Test", "PatientID": "AX1", "Modality": "OT"},
    "e": _ALPHA | {"StudyDate": "20240302", "StudyTime": "080000", "PatientSex": "F"},
    "f": {"PatientName": "Prüfung^Straße", "PatientID": "P1", "StudyDate": "20230101"},
    "g": {"PatientName": "Shiken^Rei=試験^例", "PatientID": "J1", "StudyDate": "20230102"},
}
"""By accession number. Exam a has a second series, of two images in another class."""
UIDS = {name: f"1.2.{number}" for number, name in enumerate(EXAMS, 1)}


def datasets():
    def member(name, series, number, **more):
        named = {
            "AccessionNumber": name,
            "StudyInstanceUID": UIDS[name],
            "SeriesInstanceUID": f"{UIDS[name]}.{series}",
            "SOPInstanceUID": f"{UIDS[name]}.{series}.{number}",
            "SeriesNumber": series,
        }
        return image(0, name, number, **EXAMS[name] | named | more)

    captured = {"Modality": "OT", "SOPClassUID": uid.SecondaryCaptureImageStorage}
    return [
        *(member(name, 1, 1) for name in EXAMS),
        *(member("a", 2, n, **captured) for n in (2, 3)),
    ]
