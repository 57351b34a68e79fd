"""The status page."""

from datetime import UTC, datetime

from flask import Blueprint, render_template

from haustra.ops.health import read_health
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive

blueprint = Blueprint("status", __name__)


@blueprint.get("/status")
@unrecorded
def show() -> str:
    return render_template("status.html", health=read_health(archive()), now=datetime.now(UTC))
