"""The headings of a lab's file."""

from collections.abc import Sequence

from haustra.errors import InvalidInputError
from haustra.pathology.types import Column
from haustra.spreadsheets.cells import Cell
from haustra.spreadsheets.headings import ISSUER, NUMBER, PATIENT_ID, Headings

_STUDY = "(exam|examination|procedure|study|endoscopy|colonoscopy|collection|specimen|biopsy)"
_JAR = "(jar|pot|container|bottle)"

# Each column's spellings, the surest first: beside "Histology", "Diagnosis" is the clinician's.
_SPELLINGS = {
    Column.STUDY_UID: ["study(instance)?uid"],
    Column.ACCESSION: [f"(exam|study|endoscopy|imaging)accession{NUMBER}?",
                       f"acc(ession)?{NUMBER}?"],
    Column.PATIENT_ID: PATIENT_ID,
    Column.ISSUER: ISSUER,
    Column.BIRTH_DATE: ["(patients?)?(dob|birthdate|dateofbirth)|born"],
    Column.DATE: [
        f"{_STUDY}date(time)?|date(of)?{_STUDY}",
        "(date)?(collected|taken)(on)?",
        "date",
    ],
    Column.LESION: [f"(lesion|polyp){NUMBER}", "lesion|polyp"],
    Column.SPECIMEN: [f"(specimen)?{_JAR}({NUMBER}|label)?",
                      f"(specimen|sample|part)({NUMBER}|label)?"],
    Column.SEGMENT: ["(colon|specimen|biopsy|polyp|lesion|anatomic|anatomical)?"
                     "(segment|site|location)"],
    Column.HISTOLOGY: [
        "(histology|histopathology|pathology|histologic(al)?|pathologic(al)?)(result|diagnosis)?",
        "finaldiagnosis",
        "diagnosis|dx",
        "results?|conclusion",
    ],
    Column.REPORT: [f"(lab|laboratory|pathology|path|histology|report|case)(accession)?{NUMBER}"
                    "|(lab|laboratory|pathology|path)accession"],
}  # fmt: skip


class LabHeadings(Headings[Column]):
    def __init__(self, named: dict[Column, str]) -> None:
        super().__init__(_SPELLINGS, named)

    def columns(self, cells: Sequence[Cell]) -> dict[Column, int] | None:
        """Each column's place, if the line is a header that says enough."""
        places = self.places(cells)
        names_study = places.keys() & {Column.STUDY_UID, Column.ACCESSION} or (
            places.keys() >= {Column.PATIENT_ID, Column.DATE}
        )
        if not names_study or Column.HISTOLOGY not in places:
            return None
        for column, heading in self._named.items():
            if heading and column not in places:
                raise InvalidInputError(f"columns: the header lacks the heading given for {column}")
        for column, found in places.items():
            if len(found) > 1:
                raise InvalidInputError(
                    f"Columns {found[0] + 1} and {found[1] + 1} could both be the {column}: "
                    f"rename one, or choose with the column option {column}=HEADING"
                )
        return {column: found[0] for column, found in places.items()}
