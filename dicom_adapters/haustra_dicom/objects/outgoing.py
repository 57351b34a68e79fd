"""An instance as it leaves the archive: as it came, or with the patient that an admin has set.

Whatever sends or describes a stored object goes through here. The stored file never changes.
"""

import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from pydicom import DataElement, Dataset, uid
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.filewriter import write_dataset
from pydicom.tag import Tag

from haustra.archive import Archive
from haustra.catalog.patient_aliases import Correction, correction_of
from haustra_dicom.encoding import values
from haustra_dicom.encoding.bulk import Stored
from haustra_dicom.encoding.part10 import Opened, open_header, read_syntax
from haustra_dicom.objects.former_patient import may_name_patient, remove_former_patient

_CHUNK = 1 << 20
_UTF8 = "ISO_IR 192"
_AFTER_PATIENT_GROUP = 0x0011_0000
_PIXEL_GROUP, _AFTER_PIXEL_GROUP = 0x7FE0_0000, 0x7FE1_0000


def outgoing_bytes(archive: Archive, sha256: str, *, corrected: bool = True) -> Iterator[bytes]:
    """The Part 10 file in pieces of about 1 MiB, in the transfer syntax in which it came.

    A caller that has just read the patient's `corrected` passes it, which saves a query.
    """
    path = archive.files.path(sha256)
    if corrected and (correction := _correction(archive, sha256)):
        yield from _corrected(path, correction)
    else:
        with path.open("rb") as file:
            yield from _chunks(file)


@contextmanager
def outgoing_file(archive: Archive, sha256: str, *, corrected: bool = True) -> Iterator[Path]:
    """The same, for a sender that needs a path: the stored file, or a copy for the block."""
    path = archive.files.path(sha256)
    if not (corrected and (correction := _correction(archive, sha256))):
        yield path
        return
    with closing(archive.files.spool()) as copy:
        for chunk in _corrected(path, correction):
            copy.write(chunk)
        copy.finish()
        yield copy.path


def correct_header(archive: Archive, sha256: str, stored: Stored) -> None:
    """Make elements that were read from the stored file say what the outgoing bytes say."""
    if correction := _correction(archive, sha256):
        _apply(stored.header, correction)
        if correction.misfiled:
            for tag in [tag for tag in stored.bulk if may_name_patient(Tag(tag))]:
                del stored.bulk[tag]


def _correction(archive: Archive, sha256: str) -> Correction | None:
    with archive.database.read() as connection:
        return correction_of(connection, sha256)


def _corrected(path: Path, correction: Correction) -> Iterator[bytes]:
    with path.open("rb") as file:
        syntax = read_syntax(file)
        length = file.tell()
        file.seek(0)
        yield file.read(length)
    # A move or a change of character set reaches all text, and not only the patient's.
    reaches_all = correction.misfiled or not _is_ascii(correction)
    end = _PIXEL_GROUP if reaches_all else _AFTER_PATIENT_GROUP
    with open_header(path, [], before=end) as opened:
        head = DicomBytesIO()
        head.is_implicit_VR, head.is_little_endian = map(bool, opened.header.original_encoding)
        with warnings.catch_warnings(action="ignore"):  # They would quote the patient's values.
            _apply(opened.header, correction)
            write_dataset(head, opened.header)
        rest = _pixel_group(opened) if correction.misfiled else _chunks(opened.file)
        chunks = chain([head.getvalue()], rest)
        yield from _deflated(chunks) if syntax == uid.DeflatedExplicitVRLittleEndian else chunks


def _apply(header: Dataset, correction: Correction) -> None:
    if not _is_ascii(correction) and header.get("SpecificCharacterSet") != _UTF8:
        header.decode()
        header.SpecificCharacterSet = _UTF8
    if correction.misfiled:
        remove_former_patient(header, correction.patient)
    patient = correction.patient
    if values.date(values.text(header, "PatientBirthDate")) != patient.birth_date:
        header.pop("PatientAge", None)
    if values.text(header, "IssuerOfPatientID") != patient.issuer:
        header.pop("IssuerOfPatientID", None)
        header.pop("IssuerOfPatientIDQualifiersSequence", None)
    elements = {
        "PatientName": patient.name,
        "PatientID": patient.identifier,
        "PatientBirthDate": patient.birth_date,
        "PatientSex": patient.sex,
    } | ({"IssuerOfPatientID": patient.issuer} if patient.issuer else {})
    for keyword, value in elements.items():
        header.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))


def _is_ascii(correction: Correction) -> bool:
    return all(text.isascii() for text in vars(correction.patient).values())


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK), b"")


def _pixel_group(opened: Opened) -> Iterator[bytes]:
    """Without what follows it: private elements, padding, and signatures that no longer hold."""
    file, start = opened.file, opened.file.tell()
    is_implicit, is_little_endian = map(bool, opened.header.original_encoding)
    read_dataset(
        file,
        is_implicit,
        is_little_endian,
        stop_when=lambda tag, vr, length: tag >= _AFTER_PIXEL_GROUP,
        defer_size=_CHUNK,
    )
    left = file.tell() - start
    file.seek(start)
    while left and (chunk := file.read(min(left, _CHUNK))):
        left -= len(chunk)
        yield chunk


def _deflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    deflater, length = zlib.compressobj(wbits=-zlib.MAX_WBITS), 0
    for chunk in map(deflater.compress, chunks):
        length += len(chunk)
        yield chunk
    last = deflater.flush()
    yield last + bytes((length + len(last)) % 2)  # PS3.5 A.5 wants an even length.
