"""`haustra audit`."""

import sys

import click
from pydantic import ValidationError

from haustra.audit import audit_search
from haustra.audit.audit_log import Action, command_line
from haustra.audit.patient_studies import TrailPatient
from haustra.errors import InvalidInputError, explain
from haustra.settings import Settings
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table


@click.command()
@click.option("--actor", help="The name of a user, token or peer.")
@click.option(
    "--action",
    type=click.Choice([*map(str, Action)], case_sensitive=False),
    help="Only events of this kind.",
)
@click.option("--since", metavar="YYYY-MM-DD", help="The first day.")
@click.option("--until", metavar="YYYY-MM-DD", help="The last day.")
@click.option("--patient", help="A patient ID. A former ID, or a deleted patient's, works too.")
@click.option(
    "--key", "patient_key", metavar="N", help="The patient's key, if several have the ID."
)
@click.option("--study", help="A Study Instance UID.")
@click.option(
    "--limit",
    type=click.IntRange(1, 100_000),
    default=100,
    show_default=True,
    help="The most events to list.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print every event and exam, as CSV.")
@click.pass_obj
def audit(settings: Settings, /, limit: int, as_csv: bool, **given: str | None) -> None:
    """Show who did what to which exams, newest first."""
    try:
        wanted = audit_search.Filter.model_validate(
            {key: text for key, text in given.items() if text}
        )
    except ValidationError as error:
        raise click.UsageError(explain(error)) from None
    database = open_archive(settings).database
    try:
        if as_csv:
            sys.stdout.buffer.writelines(audit_search.as_csv(database, command_line(), wanted))
            return
        events = audit_search.read(database, command_line(), wanted, limit, most_exams=1)
    except audit_search.SeveralPatientsError as error:
        if not as_csv:
            print_table(["Key", "ID", "Issuer", "Name", "Born"], map(_patient, error.patients))
        raise InvalidInputError(f"{error}. Give it with --key") from None
    print_table(["When", "Who", "Kind", "From", "What", "Detail", "Exams"], map(_cells, events))


def _patient(one: TrailPatient) -> list[object]:
    name = one.patient_name if one.on_file else "(no longer on file)"
    return [one.key, one.patient_id, one.issuer, name, one.birth_date]


def _cells(event: audit_search.Event) -> list[str]:
    more = f" and {event.exam_count - 1} more" if event.exam_count > 1 else ""
    return [
        f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}",
        event.actor,
        event.kind,
        event.address,
        event.action,
        event.detail,
        "".join(event.study_instance_uids) + more,
    ]
