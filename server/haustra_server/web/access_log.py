"""A line for each request. It gives the route's pattern, since an address may name a patient."""

import logging
import time

from flask import Flask, Response, g, request

from haustra_server.web.context import address

log = logging.getLogger(__name__)

_POLLED = "/healthz", "/metrics", "/pulse"


def install(app: Flask) -> None:
    app.before_request(_start)
    app.after_request(_write)


def _start() -> None:
    g.began = time.perf_counter()


def _write(response: Response) -> Response:
    route, who = str(request.url_rule or "-"), g.get("principal")
    log.log(
        logging.DEBUG if route in _POLLED and response.status_code < 400 else logging.INFO,
        "%s %s %d, %.0f ms, %s at %s",
        request.method,
        route,
        response.status_code,
        1000 * (time.perf_counter() - g.get("began", time.perf_counter())),
        who.name if who else "-",
        address(),
    )
    return response
