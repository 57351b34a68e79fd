"""Media types: what a client accepts, and the forms that answers take (PS3.18 8.6 and 8.7)."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from email.message import Message
from functools import lru_cache
from itertools import chain

from flask import Response, request
from werkzeug.exceptions import NotAcceptable
from werkzeug.http import parse_list_header

from haustra_server.dicomweb.native_model import Attributes, as_xml

DICOM = "application/dicom"
JSON, XML = f"{DICOM}+json", f"{DICOM}+xml"
OCTETS = "application/octet-stream"
MULTIPART = "multipart/related"

_PIECE = 1 << 18
_MOST_ACCEPTED = 64


@dataclass(frozen=True)
class Wish:
    """One of the media types that a client accepts."""

    type: str
    """Of the parts, if `multipart`. It may be `*/*` or like `image/*`."""
    multipart: bool
    syntax: str
    """A transfer syntax, `*` for any, or empty for the media type's default."""

    def takes(self, media_type: str) -> bool:
        return self.type in (media_type, "*/*", media_type.partition("/")[0] + "/*")


@dataclass(frozen=True)
class Part:
    content_type: str
    pieces: Iterable[bytes]
    location: str = ""


def parse(value: str) -> tuple[str, dict[str, str]]:
    """A media type and its parameters. Clients leave out the quotes that werkzeug insists on."""
    message = Message()
    message["Content-Type"] = value.replace("\r", "").replace("\n", "")
    (name, _), *parameters = message.get_params() or [("", "")]
    return name.lower(), {key.lower(): str(text) for key, text in parameters}


def wishes() -> Sequence[Wish]:
    """Most wanted first. The `accept` parameter stands in for the header, as a link needs."""
    return _ranked(request.args.get("accept") or request.headers.get("Accept") or "*/*")


@lru_cache(64)
def _ranked(given: str) -> Sequence[Wish]:
    ranked: list[tuple[float, int, int, Wish]] = []
    for name, parameters in map(parse, parse_list_header(given)[:_MOST_ACCEPTED]):
        try:
            quality = float(parameters.get("q", 1))
        except ValueError:
            continue
        multipart = name in (MULTIPART, "multipart/*")
        inner = parameters.get("type", "*/*").lower() if multipart else name
        if inner.endswith("/"):  # As dicomweb-client may write it.
            inner += "*"
        if quality > 0:
            wish = Wish(inner, multipart, parameters.get("transfer-syntax", ""))
            ranked.append((-quality, inner.count("*"), len(ranked), wish))
    return tuple(each[-1] for each in sorted(ranked))


def choose(offered: Sequence[str]) -> tuple[str, bool]:
    """The media type that the client likes best, and whether it wants that as multipart."""
    for wish in wishes():
        for media_type in filter(wish.takes, offered):
            return media_type, wish.multipart
    raise NotAcceptable(f"This comes as {' or '.join(offered)}")


def metadata_type() -> str:
    for wish in wishes():
        if wish.takes(JSON) and not wish.multipart:
            return JSON
        if wish.type == "application/json":
            return wish.type
        if wish.takes(XML):
            return XML
    raise NotAcceptable(f"Attributes come as {JSON} or {XML}")


def as_metadata(objects: Iterator[Attributes], media_type: str) -> Response:
    """Data sets in DICOM JSON, as one JSON array or as an XML document each."""
    if media_type == XML:
        return as_parts(XML, (Part(XML, [as_xml(each)]) for each in objects), True)
    pieces = _as_array(objects)
    if (first := next(pieces)).endswith(b"]"):  # It is whole, and so gets a length.
        return Response(first, content_type=media_type)
    return streamed(chain([first], pieces), media_type)


def _as_array(objects: Iterable[Attributes]) -> Iterator[bytes]:
    """`json` writes only whole arrays, and this one is sent while it is read."""
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    waiting = bytearray(b"[")
    for number, attributes in enumerate(objects):
        if number:
            waiting += b","
        waiting += encode(attributes).encode()
        if len(waiting) >= _PIECE:
            yield bytes(waiting)
            waiting.clear()
    yield bytes(waiting + b"]")


def as_parts(media_type: str, parts: Iterable[Part], multipart: bool) -> Response:
    """Without `multipart`, there is one part, which is the whole body."""
    if not multipart:
        rest = iter(parts)
        only = next(rest)
        return streamed(
            (piece for part in chain([only], rest) for piece in part.pieces), only.content_type
        )
    boundary = os.urandom(20).hex()

    def pieces() -> Iterator[bytes]:
        for part in parts:
            body = iter(part.pieces)
            location = f"Content-Location: {part.location}\r\n" if part.location else ""
            head = f"--{boundary}\r\nContent-Type: {part.content_type}\r\n{location}\r\n"
            yield head.encode() + next(body, b"")
            yield from body
            yield b"\r\n"
        yield f"--{boundary}--".encode()

    return streamed(pieces(), f'{MULTIPART}; type="{media_type}"; boundary={boundary}')


def streamed(pieces: Iterable[bytes], content_type: str) -> Response:
    """The first piece is made at once, so that a failure there still gets its own status."""
    rest = iter(pieces)
    first = next(rest, b"")
    return Response((piece for piece in chain([first], rest)), content_type=content_type)


def warn(response: Response, service: str, text: str) -> None:
    printable = "".join(filter(str.isprintable, text)).encode("ascii", "replace").decode()
    response.headers.add("Warning", f"299 {service}: {printable}")
