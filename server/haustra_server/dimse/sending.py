"""Sending a Part 10 file by C-STORE: as it is, or else uncompressed, and never made lossy."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pydicom import uid

from haustra.errors import InvalidInputError
from haustra.file_store import FileStore
from haustra.settings import Settings
from haustra_dicom.encoding.part10 import read_syntax
from haustra_server.dimse.protocol.commands import Command, CommandField
from haustra_server.dimse.protocol.messages import Channel, Context

NATIVE = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


class NotTakenError(InvalidInputError):
    """The other side agreed to no context for this. The association can go on."""


def proposals(kinds: Iterable[tuple[str, str]]) -> list[tuple[str, tuple[str, ...]]]:
    """For pairs of a SOP class and a syntax: each as it is, and each class uncompressed."""
    exact = dict.fromkeys((sop_class, (syntax,)) for sop_class, syntax in kinds)
    plain = dict.fromkeys((sop_class, NATIVE) for sop_class, _ in exact)
    return [*exact, *plain]


def store(
    channel: Channel,
    settings: Settings,
    path: Path,
    sop_class: str,
    instance: str,
    before_decoding: Callable[[], None] = lambda: None,
    **more: Any,
) -> Command:
    """The response. `more` are further fields of the request."""
    with path.open("rb") as file:
        context = _context(channel, sop_class, own := read_syntax(file))
        number = channel.next_message_id()
        request = Command(
            CommandField.STORE, context.id, True, sop_class, instance, number, priority=0, **more
        )
        if context.syntax == own:
            channel.send_file(request, file, pad=own == uid.DeflatedExplicitVRLittleEndian)
        else:
            before_decoding()
            with _converted(settings, path, context.syntax) as converted:
                channel.send_file(request, converted)
    return channel.response_to(request)


def _context(channel: Channel, sop_class: str, own: uid.UID) -> Context:
    agreed = {
        context.syntax: context
        for context in channel.contexts.values()
        if context.sop_class == sop_class and context.we_ask
    }
    # A minute of video would be 10 GB, and its SOP classes have no uncompressed form in practice.
    for syntax in [own] if own in uid.MPEGTransferSyntaxes else [own, *NATIVE]:
        if syntax in agreed:
            return agreed[syntax]
    what = own.name if agreed else uid.UID(sop_class).name
    raise NotTakenError(f"The receiver does not take {what}")


@contextmanager
def _converted(settings: Settings, path: Path, syntax: uid.UID) -> Iterator[BinaryIO]:
    """All of it first, since a frame may not decode and a message cannot be taken back."""
    from haustra_dicom.pixels.transcoding import uncompressed

    with closing(FileStore(settings.data, settings.max_object_bytes).spool()) as spool:
        for piece in uncompressed(path, implicit=syntax == uid.ImplicitVRLittleEndian):
            spool.write(piece)
        spool.flush()
        with spool.path.open("rb") as file:
            yield file
