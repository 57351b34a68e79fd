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


def seconds_so_far() -> float:
    return time.perf_counter() - float(g.began)


def _write(response: Response) -> Response:
    route, who = str(request.url_rule or "-"), g.get("principal")
    fields = {
        "method": request.method,
        "route": route,
        "status": response.status_code,
        "ms": round(1000 * seconds_so_far()),
        "actor": who.name if who else "-",
        "address": address(),
    }
    log.log(
        logging.DEBUG if route in _POLLED and response.status_code < 400 else logging.INFO,
        "%(method)s %(route)s %(status)d, %(ms)d ms, %(actor)s at %(address)s",
        fields,
        extra=fields,
    )
    return response
