"""Encoding a query's rows as data sets (PS3.5 7) and as DICOM JSON (PS3.18 F.2).

All rows of a query have the same elements, so what precedes each value in a data set is made only
once. That is many times quicker than a pydicom data set for each row.
"""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.uid import UID

from haustra_dicom.query import charsets
from haustra_dicom.query.charsets import Writer

Row = Sequence[Any]
"""For each field: text with a backslash between values, a number, None, or a sequence's rows."""

_NAME_GROUPS = ("Alphabetic", "Ideographic", "Phonetic")


class Field(NamedTuple):
    tag: int
    vr: str
    item: tuple["Field", ...] = ()
    """The fields of a sequence's items."""

    @classmethod
    def named(cls, keyword: str, item: Sequence["Field"] = ()) -> "Field":
        return cls(tag_for_keyword(keyword) or 0, dictionary_VR(keyword), tuple(item))


Fields = tuple[Field, ...]


@lru_cache(128)
def data_set_encoder(fields: Fields, syntax: UID, charset: str) -> Callable[[Row], bytes]:
    """An answer that is not ASCII comes in `charset` if it can, and otherwise in UTF-8."""
    elements = _elements(fields, syntax)
    declare = _element(Field.named("SpecificCharacterSet"), syntax)
    own = charset or charsets.LATIN_1
    write_own, in_own = charsets.writer(own), declare(own, str.encode)
    in_utf_8 = declare(charsets.UTF_8, str.encode)

    def encode(row: Row) -> bytes:
        try:
            return elements(row, _ascii)
        except UnicodeError:
            pass
        try:
            return in_own + elements(row, write_own)
        except UnicodeError:
            return in_utf_8 + elements(row, str.encode)

    return encode


def _ascii(text: str) -> bytes:
    return text.encode("ascii")


def _elements(fields: Fields, syntax: UID) -> Callable[[Row, Writer], bytes]:
    encoders = [_element(field, syntax) for field in fields]
    return lambda row, write: b"".join(
        [encode(value, write) for encode, value in zip(encoders, row, strict=True)]
    )


def _element(field: Field, syntax: UID) -> Callable[[Any, Writer], bytes]:
    order = "<" if syntax.is_little_endian else ">"
    long = field.vr in ("SQ", "UR")
    head = struct.pack(f"{order}HH", *divmod(field.tag, 0x10000))
    if not syntax.is_implicit_VR:
        head += field.vr.encode() + (b"\0\0" if long else b"")
    length = struct.Struct(order + ("I" if long or syntax.is_implicit_VR else "H")).pack
    padding = b"\0" if field.vr == "UI" else b" "

    def text(value: str | int | None, write: Writer) -> bytes:
        data = b"" if value is None else write(str(value))
        if len(data) & 1:
            data += padding
        return head + length(len(data)) + data

    def short(value: int | None, _: Writer) -> bytes:
        data = struct.pack(f"{order}H", value) if value is not None and 0 <= value < 65536 else b""
        return head + length(len(data)) + data

    def sequence(rows: Sequence[Row], write: Writer) -> bytes:
        items = (elements(row, write) for row in rows)
        data = b"".join(struct.pack(f"{order}HHI", 0xFFFE, 0xE000, len(i)) + i for i in items)
        return head + length(len(data)) + data

    elements = _elements(field.item, syntax)
    if field.vr == "SQ":
        return sequence
    return short if field.vr == "US" else text


def json_attributes(fields: Fields, row: Row) -> dict[str, dict[str, Any]]:
    """One row in the DICOM JSON model, for `json` to write."""
    attributes: dict[str, dict[str, Any]] = {}
    for field, value in zip(fields, row, strict=True):
        attribute = attributes[f"{field.tag:08X}"] = {"vr": field.vr}
        if value not in (None, "", []):
            attribute["Value"] = _json_values(field, value)
    return attributes


def _json_values(field: Field, value: Any) -> list[Any]:
    if field.vr == "SQ":
        return [json_attributes(field.item, row) for row in value]
    if field.vr in ("IS", "US"):
        return [int(value)]
    if field.vr == "PN":
        return [_person_name(name) if name else None for name in value.split("\\")]
    return [text or None for text in value.split("\\")]


def _person_name(name: str) -> dict[str, str]:
    groups = zip(_NAME_GROUPS, name.split("="), strict=False)
    return {kind: text for kind, text in groups if text}
