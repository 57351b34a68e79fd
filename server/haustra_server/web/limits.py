"""What no request may hold, and how many are worked on at once."""

import threading

import pydantic_core
from flask import Flask, Response, current_app, g, request
from werkzeug.routing import IntegerConverter

from haustra.errors import InvalidInputError, TooLargeError

MAX_REQUEST_BYTES = 64 << 20
MAX_JSON_BYTES = 4 << 20
AT_WORK = 16
"""Bounds a process's memory. A request that only waits for its client takes no turn."""

_FORMS = "multipart/form-data", "application/x-www-form-urlencoded"


class _Integer(IntegerConverter):
    """Short enough for either database."""

    regex = r"[0-9]{1,18}"


def install(app: Flask) -> None:
    """After the check of access, so that no stranger's upload is read."""
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.url_map.converters["int"] = _Integer
    app.extensions["turns"] = threading.BoundedSemaphore(AT_WORK)
    app.before_request(_admit)
    app.after_request(_end_turn_before_sending)
    app.teardown_request(_end_turn)


def _admit() -> None:
    _refuse_nul("address", "\0" in request.path or b"%00" in request.query_string)
    if request.mimetype in _FORMS:
        if None in request.form or None in request.files:
            raise InvalidInputError("A part of the form has no name")
        fields = request.form.items(multi=True)
        _refuse_nul("form", any("\0" in name or "\0" in value for name, value in fields))
    elif request.is_json:
        _check_json()
    elif request.content_length or "Transfer-Encoding" in request.headers:
        return  # The route streams this body, for as long as the client takes.
    if request.endpoint != "health":
        g.turn = current_app.extensions["turns"].acquire()


def _end_turn_before_sending(response: Response) -> Response:
    _end_turn()
    return response


def _end_turn(_: object = None) -> None:
    if g.pop("turn", False):
        current_app.extensions["turns"].release()


def _check_json() -> None:
    most = min(MAX_JSON_BYTES, request.max_content_length or MAX_JSON_BYTES)
    request.max_content_length = most + 1
    if (request.content_length or 0) > most or len(data := request.get_data()) > most:
        raise TooLargeError(f"A JSON body has at most {most:,} bytes")
    if not data:
        return
    try:
        # Unlike Python's own parser, this one refuses deep nesting and lone surrogates.
        parsed = pydantic_core.from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInputError(f"The body is not valid JSON: {error}") from None
    if not isinstance(parsed, dict | list):
        raise InvalidInputError("The body must be a JSON object")
    _refuse_nul("body", rb"\u0000" in data.replace(rb"\\", b""))


def _refuse_nul(place: str, found: bool) -> None:
    """PostgreSQL's text cannot hold one."""
    if found:
        raise InvalidInputError(f"The {place} holds a NUL character")
