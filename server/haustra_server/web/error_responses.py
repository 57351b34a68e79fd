"""From an error to an HTTP status, in the API's one error form or as a page."""

import errno
import logging
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from typing import cast

from flask import Flask, jsonify, make_response, redirect, render_template, request, url_for
from gunicorn.http.errors import ParseException
from pydantic import BaseModel, Field
from sqlalchemy.exc import DataError
from werkzeug import Response
from werkzeug.exceptions import ClientDisconnected, HTTPException, RequestEntityTooLarge

from haustra import errors
from haustra.logs import log_failure

log = logging.getLogger(__name__)

_FOR_PROGRAMS = "/api/", "/dicom-web", "/metrics", "/healthz"
_DISK_TROUBLES = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE
_STATUSES: dict[type[Exception], int] = {
    errors.InvalidInputError: 400,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.NotIndexedError: 409,
    errors.StaleError: 409,
    errors.NotReadyError: 409,
    errors.GoneError: 410,
    errors.TooLargeError: 413,
    errors.UndecodableError: 422,
    errors.TooManyAttemptsError: 429,
    errors.UnavailableError: 503,
    Exception: 500,
}


class Problem(BaseModel):
    """Every error of the API, in the form of RFC 9457."""

    status: int
    title: str
    detail: str = Field(description="The cause, in words that can be shown to a user.")


def install(app: Flask) -> None:
    app.register_error_handler(Exception, answer_failure)
    app.after_request(_guard_stream)
    # Flask's own report would give the address and the error's words. `answer_failure` follows it.
    app.log_exception = lambda _: None  # type: ignore[method-assign, assignment]


def _guard_stream(response: Response) -> Response:
    """Break the connection if a streamed answer fails, so that no client takes it for whole."""

    def guarded(pieces: Iterable[bytes], what: str) -> Iterator[bytes]:
        try:
            yield from pieces
        except Exception as error:
            # gunicorn would log the error's words and the whole address.
            log_failure(log, what, error)
            raise ConnectionAbortedError from None

    if response.is_streamed and not response.direct_passthrough:
        pieces = cast(Iterable[bytes], response.response)
        response.response = guarded(pieces, f"{request.endpoint} broke off")
        response.call_on_close(getattr(pieces, "close", lambda: None))
    return response


def answer_failure(error: Exception) -> Response:
    headers = []
    error = getattr(error, "original_exception", None) or error
    if isinstance(error, ParseException):  # A malformed chunk of the body.
        error = ClientDisconnected()
    if isinstance(error, HTTPException):
        status, detail = error.code or 500, _cause(error)
        headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    elif isinstance(error, OverflowError | DataError):
        status, detail = 400, "A number or text of the request is beyond what the archive can hold"
    elif isinstance(error, OSError) and error.errno in _DISK_TROUBLES:
        status, detail = 503, f"The server's disk is not available: {error.strerror}"
    else:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        detail = str(error) if status != 500 else "An internal error; the server's log has more"
    if status >= 500:
        log_failure(log, f"{request.method} {request.endpoint} failed", error)

    problem = Problem(status=status, title=HTTPStatus(status).phrase, detail=detail)
    if request.path.startswith(_FOR_PROGRAMS):
        return make_response(jsonify(problem.model_dump()), status, headers)
    if status == 401:
        back = request.full_path.rstrip("?") if request.method == "GET" else None
        return redirect(url_for("sessions.log_in", next=back))
    return make_response(render_template("problem.html", problem=problem), status, headers)


def _cause(error: HTTPException) -> str:
    """Werkzeug's own words for these two name neither the limit nor the cause."""
    if error.description == RequestEntityTooLarge.description:
        return (
            f"This request has at most {request.max_content_length:,} bytes. A form has at most "
            f"{request.max_form_parts:,} parts, and {request.max_form_memory_size:,} bytes of text"
        )
    if isinstance(error, ClientDisconnected):
        return "The request's body is malformed, broke off, or came too slowly"
    return error.description or ""
