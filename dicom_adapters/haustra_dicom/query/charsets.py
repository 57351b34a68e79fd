"""Writing text in a client's character set (PS3.5 6.1), without ever replacing a letter.

pydicom writes `?` for what does not fit, and Latin-1 with no escape where ASCII is in force.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from pydicom.charset import ENCODINGS_TO_CODES, STAND_ALONE_ENCODINGS, python_encoding

UTF_8 = "ISO_IR 192"
LATIN_1 = "ISO_IR 100"

Writer = Callable[[str], bytes]
"""Raises UnicodeError for text outside its repertoire."""

_TO_ASCII, _TO_ROMAJI = b"\x1b(B", b"\x1b(J"
_DEFAULT = ("", "ISO_IR 6", "ISO 2022 IR 6")


@dataclass(frozen=True)
class _Repertoire:
    codec: str
    escape: bytes

    @property
    def replaces_ascii(self) -> bool:
        return self.codec.startswith("iso2022")

    def code(self, letter: str) -> bytes:
        """Empty for a letter that Python's codec lacks, or has beyond what DICOM allows."""
        code = letter.encode(self.codec, "ignore")
        if self.replaces_ascii:
            within = code.startswith(self.escape)
            return code[len(self.escape) : -len(_TO_ASCII)] if within else b""
        width = 2 if b"$" in self.escape else 1
        return code if len(code) == width and min(code) >= 0xA0 else b""


@lru_cache(64)
def writer(charset: str) -> Writer:
    """For a value of Specific Character Set. One that is not known can write nothing."""
    terms = charset.split("\\")
    if charset in STAND_ALONE_ENCODINGS:
        return lambda text: text.encode(python_encoding[charset])
    repertoires = [_repertoire(term) for term in terms]
    first, usable = repertoires[0], [each for each in repertoires if each]
    if not all(term.startswith("ISO 2022 IR") for term in terms[1:]):
        usable = []
    # What value 1 names is in force at the start, and again before each delimiter.
    start = first if first and b"$" not in first.escape else None
    to_g0 = _TO_ROMAJI if start and start.codec == "shift_jis" else _TO_ASCII
    to_g1 = start.escape if start else b""

    def repertoire_of(letter: str) -> _Repertoire | None:
        if letter.isascii():
            return None
        if found := next((each for each in usable if each.code(letter)), None):
            return found
        raise UnicodeError("A letter is outside the character set")

    def run(repertoire: _Repertoire | None, letters: str) -> bytes:
        if repertoire is None:
            return letters.encode()
        codes = b"".join(map(repertoire.code, letters))
        if repertoire is start:
            return codes
        return repertoire.escape + codes + (to_g0 if repertoire.replaces_ascii else b"") + to_g1

    return lambda text: b"".join(
        run(repertoire, "".join(letters)) for repertoire, letters in groupby(text, repertoire_of)
    )


def _repertoire(term: str) -> _Repertoire | None:
    codec = python_encoding.get(term, "")
    if term in _DEFAULT or codec not in ENCODINGS_TO_CODES:
        return None
    return _Repertoire(codec, ENCODINGS_TO_CODES[codec])
