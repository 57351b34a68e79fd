"""Tolerant reading of element values, into the one form in which the archive keeps each."""

import datetime
import re

from pydicom import Dataset
from pydicom.multival import MultiValue

_CONTROLS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_DATE = re.compile(r"(\d{4})[./-]?(\d\d)[./-]?(\d\d)", re.ASCII)
_TIME = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-5]\d|60)?(\.\d{0,6})?", re.ASCII)


def text(dataset: Dataset, tag: str | int) -> str:
    """An element's values as text, joined by backslashes; empty if absent or unreadable."""
    try:
        value = dataset[tag].value
    except Exception:  # Conversion is lazy, and pydicom has no one error for a bad value.
        return ""
    if value is None or isinstance(value, bytes):
        return ""
    values = value if isinstance(value, MultiValue) else [value]
    return _CONTROLS.sub("", "\\".join(str(each).strip() for each in values))


def integer(dataset: Dataset, tag: str | int) -> int | None:
    return whole(text(dataset, tag))


def whole(value: str) -> int | None:
    match = re.fullmatch(r"([+-]?\d{1,10})(\.0*)?", value, re.ASCII)
    return int(match[1]) if match and abs(int(match[1])) < 1 << 31 else None


def date(value: str) -> str:
    """YYYYMMDD, also from ACR-NEMA's YYYY.MM.DD; empty for what is no date."""
    try:
        match = _DATE.fullmatch(value)
        return "".join(match.groups()) if match and datetime.date(*map(int, match.groups())) else ""
    except ValueError:
        return ""


def time(value: str, fill: str = "00") -> str:
    """HHMMSS, with `fill` for the parts left out; empty for what is no time."""
    match = _TIME.fullmatch(value)
    return "".join(part or fill for part in match.groups()[:3]) if match else ""
