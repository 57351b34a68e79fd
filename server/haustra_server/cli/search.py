"""`haustra search`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import get_args

import click

from haustra.pictures import decode_picture
from haustra.records import FrameRef
from haustra.search.engine import search
from haustra.search.parameters import Parameters, parse_parameters
from haustra.search.results import Results
from haustra.settings import Settings
from haustra_server.cli.opening import open_archive
from haustra_server.cli.tables import print_table

_COLUMNS = (
    "score",
    "distance",
    "angle",
    "verified",
    "study_date",
    "frame_number",
    "sop_instance_uid",
)


def _options() -> list[click.Parameter]:
    """One for each search parameter. The parameters' own model checks the values."""
    options: list[click.Parameter] = []
    for name, field in Parameters.model_fields.items():
        kind = (get_args(field.annotation) or [field.annotation])[0]
        choices = isinstance(kind, type) and issubclass(kind, StrEnum) and "|".join(kind)
        flags = [f"--{name.replace('_', '-')}", *(["-k"] if name == "k" else [])]
        options.append(
            click.Option(
                flags, is_flag=kind is bool, metavar=choices or None, help=field.description
            )
        )
    return options


@click.command("search", params=_options())
@click.argument("subject", metavar="UID_OR_PICTURE")
@click.option("--frame", default=1, help="The frame of the instance, counted from 1.")
@click.option("--sha256", help="Picks among instances that share the UID.")
@click.option("--json", "as_json", is_flag=True, help="Print what the API would answer.")
@click.pass_obj
def search_command(
    settings: Settings, /, subject: str, frame: int, sha256: str | None, as_json: bool, **given: object
) -> None:
    """Find frames like a stored one, named by its SOP Instance UID, or like a JPEG or PNG file."""
    parameters, archive = parse_parameters(given), open_archive(settings)
    if re.fullmatch(r"[\d.]+", subject):
        results = search(archive, FrameRef(subject, frame, sha256), parameters)
    else:
        results = search(archive, decode_picture(Path(subject).read_bytes()), parameters)
    if as_json:
        click.echo(Results(results=results).model_dump_json(exclude_none=True, indent=2))
    elif not results:
        click.echo("No frame is in scope.")
    else:
        shown = [name for name in _COLUMNS if getattr(results[0], name) is not None]
        print_table(shown, [[_cell(getattr(result, name)) for name in shown] for result in results])


def _cell(value: object) -> object:
    return f"{value:.3f}" if isinstance(value, float) else value
