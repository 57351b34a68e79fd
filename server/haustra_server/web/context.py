"""What a request's handler can reach."""

from typing import cast

from flask import current_app, g

from haustra.accounts import Principal
from haustra.archive import Archive


def archive() -> Archive:
    return cast(Archive, current_app.extensions["archive"])


def principal() -> Principal:
    return cast(Principal, g.principal)
