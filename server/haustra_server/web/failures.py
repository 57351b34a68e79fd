"""From an error to an HTTP status, in the API's one error form or as a page."""

import logging
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from types import GeneratorType

from flask import jsonify, make_response, redirect, render_template, request, url_for
from pydantic import BaseModel, Field
from sqlalchemy.exc import DataError
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from haustra import errors
from haustra.logs import log_failure

log = logging.getLogger(__name__)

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


def guard_stream(response: Response) -> Response:
    """Break the connection if a streamed answer fails, so that no client takes it for whole."""

    def guarded(pieces: Iterable[bytes], what: str) -> Iterator[bytes]:
        try:
            yield from pieces
        except Exception as error:
            # gunicorn would log the error's words and the whole address.
            log_failure(log, what, error)
            raise ConnectionAbortedError from None

    if isinstance(response.response, GeneratorType):
        response.response = guarded(response.response, f"{request.endpoint} broke off")
    return response


def answer_failure(error: Exception) -> Response:
    headers = []
    if isinstance(error, HTTPException):
        status, detail = error.code or 500, error.description or ""
        headers = [header for header in error.get_headers() if header[0] != "Content-Type"]
    elif isinstance(error, OverflowError | DataError):
        status, detail = 400, "A number or text of the request is beyond what the archive can hold"
    else:
        status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
        detail = str(error) if status != 500 else "An internal error; the server's log has more"
    if status >= 500:
        log_failure(log, f"{request.method} {request.endpoint} failed", error)

    problem = Problem(status=status, title=HTTPStatus(status).phrase, detail=detail)
    if request.path.startswith("/api/"):
        return make_response(jsonify(problem.model_dump()), status, headers)
    if status == 401:
        back = request.full_path.rstrip("?") if request.method == "GET" else None
        return redirect(url_for("sessions.log_in", next=back))
    return make_response(render_template("problem.html", problem=problem), status, headers)
