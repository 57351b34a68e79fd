"""Sending a Part 10 file by C-STORE: as it is, or else uncompressed, and never made lossy."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import uid

from haustra.errors import InvalidInputError
from haustra.records import Instance
from haustra_dicom.header import read_header
from haustra_dicom.part10 import read_syntax
from haustra_server.dimse.channel import Channel, Context
from haustra_server.dimse.commands import Command, Kind

NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


class NotTakenError(InvalidInputError):
    """The other side agreed to no context for this. The association can go on."""


def proposals(kinds: Iterable[tuple[str, str]]) -> list[tuple[str, tuple[str, ...]]]:
    """For pairs of a SOP class and a syntax: each as it is, and each class uncompressed."""
    exact = dict.fromkeys((sop_class, (syntax,)) for sop_class, syntax in kinds)
    plain = dict.fromkeys((sop_class, NATIVE) for sop_class, _ in exact)
    return [*exact, *plain]


def store(channel: Channel, path: Path, data_folder: Path, **elements: Any) -> Command:
    """The response. `elements` are further fields of the request."""
    instance = read_header(path).instance
    context = _context(channel, instance)
    request = Command(
        Kind.STORE,
        context.id,
        has_data_set=True,
        sop_class=instance.sop_class,
        instance=instance.uid,
        message_id=channel.next_message_id(),
        priority=0,
        **elements,
    )
    with _data_set(path, context.syntax, data_folder) as file:
        channel.send_file(request, file, pad=context.syntax == uid.DeflatedExplicitVRLittleEndian)
    return channel.response_to(request)


def _context(channel: Channel, instance: Instance) -> Context:
    own = uid.UID(instance.transfer_syntax)
    agreed = {
        context.syntax: context
        for context in channel.contexts.values()
        if context.sop_class == instance.sop_class and context.we_ask
    }
    # A minute of video would be 10 GB, and its SOP classes have no uncompressed form in practice.
    for syntax in [own] if own in uid.MPEGTransferSyntaxes else [own, *NATIVE]:
        if syntax in agreed:
            return agreed[syntax]
    what = own.name if agreed else uid.UID(instance.sop_class).name
    raise NotTakenError(f"The receiver does not take {what}")


@contextmanager
def _data_set(path: Path, syntax: uid.UID, data_folder: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        if read_syntax(file) == syntax:
            yield file
            return
    from haustra_dicom.uncompressed import write_uncompressed

    # All of it first, since a message that has begun cannot be taken back.
    with tempfile.TemporaryFile(dir=data_folder) as converted:
        write_uncompressed(path, converted, implicit=syntax == uid.ImplicitVRLittleEndian)
        converted.seek(0)
        yield converted
