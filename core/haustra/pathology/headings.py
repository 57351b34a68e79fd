"""Finding the header, and which column holds what."""

import re
import unicodedata
from collections.abc import Sequence

from haustra.errors import InvalidInputError
from haustra.pathology.records import Column
from haustra.pathology.sheets import Cell

_COLUMNS_READ = 256
# Normalising a run of combining marks takes quadratic time.
_LETTERS_READ = 200

_NO = "(no|nr|num|number|id|#)"
_EXAM = "(exam|examination|procedure|study|endoscopy|colonoscopy|collection|specimen|biopsy)"
_JAR = "(jar|pot|container|bottle)"

# Each column's spellings, the surest first: beside "Histology", "Diagnosis" is the clinician's.
_SPELLINGS = {
    Column.STUDY_UID: ["study(instance)?uid"],
    Column.ACCESSION: [f"(exam|study|endoscopy|imaging)accession{_NO}?", f"acc(ession)?{_NO}?"],
    Column.PATIENT_ID: [f"(patient|pat|pt){_NO}|pid", f"mrn|(medicalrecord|hospital){_NO}"],
    Column.ISSUER: ["issuer(ofpatientid)?|assigningauthority"],
    Column.BIRTH_DATE: ["(patients?)?(dob|birthdate|dateofbirth)|born"],
    Column.DATE: [f"{_EXAM}date(time)?|date(of)?{_EXAM}", "(date)?(collected|taken)(on)?", "date"],
    Column.LESION: [f"(lesion|polyp){_NO}", "lesion|polyp"],
    Column.SPECIMEN: [f"(specimen)?{_JAR}({_NO}|label)?", f"(specimen|sample|part)({_NO}|label)?"],
    Column.SEGMENT: ["(colon|specimen|biopsy|polyp|lesion|anatomic|anatomical)?"
                     "(segment|site|location)"],
    Column.HISTOLOGY: [
        "(histology|histopathology|pathology|histologic(al)?|pathologic(al)?)(result|diagnosis)?",
        "finaldiagnosis",
        "diagnosis|dx",
        "results?|conclusion",
    ],
    Column.REPORT: [f"(lab|laboratory|pathology|path|histology|report|case)(accession)?{_NO}"
                    "|(lab|laboratory|pathology|path)accession"],
}  # fmt: skip
_ANY = re.compile("|".join(spelling for ranked in _SPELLINGS.values() for spelling in ranked))


class Headings:
    """The usual spellings, and those that the user has named."""

    def __init__(self, named: dict[Column, str]) -> None:
        self._named = {column: _folded(heading) for column, heading in named.items()}

    def count(self, cells: Sequence[Cell]) -> int:
        folded = filter(None, map(_folded, cells))
        return sum(one in self._named.values() or bool(_ANY.fullmatch(one)) for one in folded)

    def columns(self, cells: Sequence[Cell]) -> dict[Column, int] | None:
        """Each column's place, if the line is a header that says enough."""
        folded = [_folded(cell) for cell in cells[:_COLUMNS_READ]]
        places = {column: found for column in Column if (found := self._places(column, folded))}
        names_exam = places.keys() & {Column.STUDY_UID, Column.ACCESSION} or (
            places.keys() >= {Column.PATIENT_ID, Column.DATE}
        )
        if not names_exam or Column.HISTOLOGY not in places:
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

    def places(self, column: Column, cells: Sequence[Cell]) -> list[int]:
        """The cells of a line that are this column's heading."""
        return self._places(column, [_folded(cell) for cell in cells[:_COLUMNS_READ]])

    def _places(self, column: Column, folded: list[str]) -> list[int]:
        if column in self._named:
            return [i for i, one in enumerate(folded) if one and one == self._named[column]]
        free = [(i, one) for i, one in enumerate(folded) if one not in self._named.values()]
        ranks = ([i for i, one in free if re.fullmatch(s, one)] for s in _SPELLINGS[column])
        return next(filter(None, ranks), [])


def _folded(heading: Cell) -> str:
    """Without case, spaces, punctuation or a hint such as (dd/mm/yyyy)."""
    plain = unicodedata.normalize("NFKC", str(heading)[:_LETTERS_READ]).casefold()
    return re.sub(r"\([dmy/.\- ]+\)|[^\w#]|_", "", plain)
