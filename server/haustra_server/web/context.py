"""What a request's handler can reach."""

from typing import cast

from flask import current_app, g, request

from haustra.accounts import Principal
from haustra.archive import Archive


def archive() -> Archive:
    return cast(Archive, current_app.extensions["archive"])


def address() -> str:
    """The client's."""
    return request.remote_addr or ""


def principal() -> Principal:
    return cast(Principal, g.principal)
