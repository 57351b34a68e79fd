"""The private keys with which C-FIND asks for similar frames, and gets them."""

from pydicom import Dataset
from pydicom.datadict import add_private_dict_entries
from pydicom.uid import UID
from pydicom.valuerep import DSfloat

from haustra.errors import InvalidInputError
from haustra.records import FrameRef
from haustra.search.parameters import Parameters, parse_parameters
from haustra.search.results import Result
from haustra_dicom import values

SIMILAR_FRAMES_FIND = UID("2.25.7307999079044844114115397000628575407")
GROUP, CREATOR = 0x4855, "HAUSTRA"

ASKED = {
    0x01: ("UI", "uid"),
    0x02: ("IS", "frame"),
    0x03: ("CS", "mode"),
    0x04: ("CS", "scope"),
    0x05: ("CS", "group"),
    0x06: ("IS", "k"),
}
ANSWERED = {
    0x10: ("IS", "rank"),
    0x11: ("DS", "score"),
    0x12: ("IS", "frame_number"),
    0x13: ("DS", "distance"),
    0x14: ("CS", "verified"),
}

# Without this, the keys would arrive as UN under Implicit VR.
add_private_dict_entries(
    CREATOR,
    {
        GROUP << 16 | 0x1000 | offset: (vr, "1", name, "")
        for offset, (vr, name) in (ASKED | ANSWERED).items()
    },
)


def asks_for_similar(identifier: Dataset) -> bool:
    return CREATOR in identifier.private_creators(GROUP)


def read_question(identifier: Dataset) -> tuple[FrameRef, Parameters]:
    asked = {}
    if asks_for_similar(identifier):
        block = identifier.private_block(GROUP, CREATOR)
        asked = {
            name: values.text(identifier, block.get_tag(at)) for at, (_, name) in ASKED.items()
        }
    uid, frame = asked.pop("uid", ""), asked.pop("frame", "") or "1"
    if not uid:
        raise InvalidInputError("The query's SOP Instance UID (4855,xx01) is missing")
    if not frame.isdecimal():
        raise InvalidInputError("The query's frame (4855,xx02) is not a number")
    return FrameRef(uid, int(frame)), parse_parameters(asked)


def add_result(answer: Dataset, rank: int, result: Result) -> Dataset:
    block = answer.private_block(GROUP, CREATOR, create=True)
    for offset, (vr, name) in ANSWERED.items():
        value = rank if name == "rank" else getattr(result, name)
        if isinstance(value, bool):
            block.add_new(offset, vr, "YES" if value else "NO")
        elif value is not None:
            block.add_new(offset, vr, DSfloat(value, auto_format=True) if vr == "DS" else value)
    return answer
