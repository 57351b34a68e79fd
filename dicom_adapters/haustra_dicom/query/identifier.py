"""Reading the identifier of a C-FIND, C-MOVE or C-GET request."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydicom import DataElement, Dataset

from haustra.errors import HaustraError, InvalidInputError
from haustra_dicom.encoding import values
from haustra_dicom.query.charsets import UTF_8
from haustra_dicom.query.keys import Level

Keys = Mapping[str, "str | Keys"]
"""By keyword, or by tag where there is none: a key's text, or the keys of a sequence's item."""

_PATIENT_ROOT = "1.2.840.10008.5.1.4.1.2.1."
_MAX_KEYS = 1000


@dataclass(frozen=True)
class Identifier:
    keys: Keys
    level_name: str
    charset: str
    """The value of Specific Character Set; empty for the default repertoire."""

    def level(self, sop_class: str) -> Level:
        """The level asked for, which the class's information model must have."""
        levels = [*Level][0 if sop_class.startswith(_PATIENT_ROOT) else 1 :]
        names = [level.name for level in levels]
        if self.level_name not in names:
            raise InvalidInputError(f"QueryRetrieveLevel must be one of {', '.join(names)}")
        return Level[self.level_name]


def read_identifier(dataset: Dataset) -> Identifier:
    charset = values.text(dataset, "SpecificCharacterSet")
    if not charset and _is_undeclared_utf_8(dataset):
        charset = UTF_8
        implicit, little = map(bool, dataset.original_encoding)
        dataset.set_original_encoding(implicit, little, "UTF8")
    try:
        keys = _keys(dataset, nested=False)
    except HaustraError:
        raise
    except Exception as error:  # Conversion is lazy, and pydicom has no one error for a bad value.
        raise InvalidInputError("The identifier cannot be parsed") from error
    keys.pop("SpecificCharacterSet", None)
    return Identifier(keys, str(keys.pop("QueryRetrieveLevel", "")).upper(), charset)


def _keys(dataset: Dataset, *, nested: bool) -> dict[str, "str | Keys"]:
    if len(dataset) > _MAX_KEYS:
        raise InvalidInputError(f"The identifier has more than {_MAX_KEYS} keys")
    return {
        element.keyword or f"{element.tag:08X}": _value(dataset, element, nested)
        for element in dataset
        if element.tag.element and not element.tag.is_private_creator
    }


def _value(dataset: Dataset, element: DataElement, nested: bool) -> "str | Keys":
    if isinstance(element.value, bytes):  # Taken for empty, it would match everything.
        return element.value.decode("latin-1").replace("\0", "").strip()
    if element.VR != "SQ":
        return values.text(dataset, element.tag)
    if len(element.value) > 1:
        raise InvalidInputError("A sequence key must not have more than one item")
    # No sequence that is kept has another inside it.
    return _keys(element.value[0], nested=True) if element.value and not nested else {}


def _is_undeclared_utf_8(dataset: Dataset) -> bool:
    """What a command-line client sends as typed. Latin-1 text is hardly ever valid UTF-8."""
    texts = (element.value for element in dataset.values() if element.tag.group < 0x28)
    raw = b" ".join(text for text in texts if isinstance(text, bytes) and b"\xfe\xff" not in text)
    return not raw.isascii() and "\ufffd" not in raw.decode(errors="replace")
