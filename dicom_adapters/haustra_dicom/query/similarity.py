"""The private keys with which C-FIND asks for similar frames, and gets them."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from pydicom import Dataset
from pydicom.datadict import add_private_dict_entries
from pydicom.uid import UID

from haustra.catalog.headers import FrameRef
from haustra.errors import InvalidInputError
from haustra.search.results import Result
from haustra_dicom.encoding import values
from haustra_dicom.query.responses import Field, Row

if TYPE_CHECKING:
    from haustra.search.parameters import Parameters

SIMILAR_FRAMES_FIND = UID("2.25.7307999079044844114115397000628575407")
GROUP, CREATOR = 0x4855, "HAUSTRA"

# After the frame, these are the fields of `Parameters`, which checks their values.
ASKED = {
    0x01: ("UI", "uid"),
    0x02: ("IS", "frame"),
    0x03: ("CS", "mode"),
    0x04: ("CS", "scope"),
    0x05: ("CS", "group"),
    0x06: ("IS", "k"),
    0x07: ("CS", "quality"),
    0x08: ("CS", "method"),
    0x09: ("CS", "distance"),
    0x0A: ("CS", "roll"),
    0x0B: ("DA", "date_from"),
    0x0C: ("DA", "date_to"),
    0x0D: ("LO", "device"),
    0x0E: ("CS", "procedure"),
    0x0F: ("CS", "light"),
    0x20: ("CS", "segment"),
    0x21: ("SH", "paris"),
    0x22: ("LO", "histology"),
    0x23: ("IS", "region"),
    0x24: ("LO", "sha256"),
}
ANSWERED = {
    0x10: ("IS", "rank"),
    0x11: ("DS", "score"),
    0x12: ("IS", "frame_number"),
    0x13: ("DS", "distance"),
    0x14: ("CS", "verified"),
    0x15: ("CS", "grade"),
    0x16: ("IS", "matches"),
    0x17: ("DS", "angle"),
    0x18: ("DS", "outline"),
    0x19: ("CS", "same_patient"),
    0x1A: ("LO", "sha256"),
    0x1B: ("LO", "signal_names"),
    0x1C: ("DS", "signal_scores"),
}
_BLOCK = GROUP << 16 | 0x1000

# Without this, the keys would arrive as UN under Implicit VR.
add_private_dict_entries(
    CREATOR, {_BLOCK | at: (vr, "1-n", name, "") for at, (vr, name) in (ASKED | ANSWERED).items()}
)


def asks_for_similar(identifier: Dataset) -> bool:
    return CREATOR in identifier.private_creators(GROUP)


def is_own_key(tag: str) -> bool:
    return tag.startswith(f"{GROUP:04X}")


def read_question(identifier: Dataset) -> tuple[FrameRef, "Parameters"]:
    from haustra.search.parameters import parse_parameters

    asked = _asked(identifier) if asks_for_similar(identifier) else {}
    uid, frame, sha256 = asked.pop("uid", ""), asked.pop("frame", "1"), asked.pop("sha256", None)
    if not uid:
        raise InvalidInputError("The query's SOP Instance UID (4855,xx01) is missing")
    if not (frame.isascii() and frame.isdecimal()) or len(frame) > 9:
        raise InvalidInputError("The query's frame (4855,xx02) is not a number")
    return FrameRef(uid, int(frame), sha256), parse_parameters(asked)


def _asked(identifier: Dataset) -> dict[str, str]:
    """The keys that have a value, spelt as the HTTP API spells them."""
    block, asked = identifier.private_block(GROUP, CREATOR), {}
    for element in identifier[block.get_tag(0) : block.get_tag(0xFF) + 1]:
        at = element.tag.element & 0xFF
        if element.is_empty or at in ANSWERED:
            continue
        if at not in ASKED:  # A filter that is passed over would give wrong results.
            raise InvalidInputError(f"There is no key ({GROUP:04X},xx{at:02X})")
        (vr, name), text = ASKED[at], values.text(identifier, element.tag)
        if vr == "DA":
            if not (day := values.date(text)):
                raise InvalidInputError(f"{name} is not a date")
            text = f"{day[:4]}-{day[4:6]}-{day[6:]}"
        asked[name] = text.replace("\\", ",") if name == "region" else text
    return asked


def describe(rank: int, result: Result) -> tuple[list[Field], Row]:
    """The private elements of an answer. What a mode does not give is left out."""
    signals = result.signals or {}
    known = asdict(result) | {
        "rank": rank,
        "outline": [number for corner in result.outline or () for number in corner],
        "signal_names": list(signals),
        "signal_scores": list(signals.values()),
    }
    fields, row = [Field(GROUP << 16 | 0x10, "LO")], [CREATOR]
    for at, (vr, name) in ANSWERED.items():
        if known[name] is not None and known[name] != []:
            fields.append(Field(_BLOCK | at, vr))
            row.append(_text(vr, known[name]))
    return fields, row


def _text(vr: str, value: Any) -> str:
    if isinstance(value, list):
        return "\\".join(_text(vr, each) for each in value)
    if isinstance(value, bool):
        return "YES" if value else "NO"
    if vr == "DS":
        return f"{value:.9g}"
    return str(value).upper() if vr == "CS" else str(value)
