"""`haustra search`."""

import re
from pathlib import Path

import click

from haustra.audit import audit_log
from haustra.audit.studies_accessed import studies_in
from haustra.catalog.headers import FrameRef
from haustra.features.image_files import decode_picture
from haustra.search.engine import Subject, search
from haustra.search.parameters import Parameters, choices, parse_parameters
from haustra.search.results import Results
from haustra.search.whole_study import study_by_uid
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table

_COLUMNS = (
    "score",
    "grade",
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
        flags = [f"--{name.replace('_', '-')}", *(["-k"] if name == "k" else [])]
        options.append(
            click.Option(
                flags,
                is_flag=field.annotation is bool,
                metavar="|".join(choices(field)) or None,
                help=field.description,
            )
        )
    return options


@click.command("search", params=_options())
@click.argument("subject", metavar="UID_OR_PICTURE")
@click.option("--frame", default=1, help="The frame of the instance, counted from 1.")
@click.option("--sha256", help="The file's checksum, if several instances have the UID.")
@click.option(
    "--study",
    is_flag=True,
    help="Read the UID as a Study Instance UID, and search with the whole exam.",
)
@click.option("--json", "as_json", is_flag=True, help="Print what the API would answer.")
@click.pass_obj
def search_command(
    settings: Settings,
    /,
    subject: str,
    frame: int,
    sha256: str | None,
    study: bool,
    as_json: bool,
    **given: object,
) -> None:
    """Find similar frames.

    Give the UID of a stored frame or exam, or a JPEG or PNG file.
    """
    parameters, archive = parse_parameters(given), open_archive(settings)
    asked: Subject
    if study:
        with archive.database.read() as connection:
            asked = study_by_uid(connection, subject)
    elif re.fullmatch(r"[\d.]+", subject):
        asked = FrameRef(subject, frame, sha256)
    else:
        asked = decode_picture(Path(subject).read_bytes())
    results = search(archive, asked, parameters)
    with archive.database.read() as connection:
        study_uids = studies_in(connection, asked, results)
    if study:
        means = "exam"
    elif isinstance(asked, FrameRef):
        means = "frame"
    else:
        means = "picture"
    audit_log.record(
        archive.database,
        audit_log.command_line(),
        audit_log.Action.SEARCH,
        study_uids,
        f"by {means}",
    )
    if as_json:
        click.echo(Results(results=results).model_dump_json(exclude_none=True, indent=2))
    elif not results:
        click.echo("No frame is in scope.")
    else:
        shown = [name for name in _COLUMNS if getattr(results[0], name) is not None]
        print_table(shown, [[_cell(getattr(result, name)) for name in shown] for result in results])


def _cell(value: object) -> object:
    return f"{value:.3f}" if isinstance(value, float) else value
