"""`haustra pathology`."""

from typing import Any, BinaryIO

import click
from pydantic import ValidationError

from haustra.audit import audit_log
from haustra.audit.studies_accessed import studies_in
from haustra.errors import explain
from haustra.pathology import MAX_BYTES, Options, Outcome, Plan, PlannedRow
from haustra.pathology import apply as apply_plan
from haustra.pathology import preview as preview_plan
from haustra.settings import Settings
from haustra.spreadsheets.dates import DateOrder
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table, printable

_HEADINGS = ["Line", "Outcome", "Patient", "Exam", "Lesion", "Category", "Words", "Why"]


def _help(option: str) -> str | None:
    return Options.model_fields[option].description


@click.group()
def pathology() -> None:
    """Import a pathology lab's results."""


@pathology.command("import")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--apply",
    "token",
    metavar="TOKEN",
    help="Record the results of the preview that printed this token.",
)
@click.option("--yes", is_flag=True, help="Record the matched rows without a preview.")
@click.option("--date-order", type=click.Choice([*map(str, DateOrder)]), help=_help("date_order"))
@click.option("--issuer", default="", help=_help("issuer"))
@click.option("--source", default="", help=_help("source"))
@click.option("--encoding", default="", help=_help("encoding"))
@click.option("--column", "columns", multiple=True, help=_help("columns"))
@click.pass_obj
def import_results(
    settings: Settings, /, file: BinaryIO, token: str | None, yes: bool, **given: Any
) -> None:
    """Preview a CSV or XLSX file of results. The status is 1 if a row needs attention."""
    try:
        options = Options(**given)
    except ValidationError as error:
        raise click.UsageError(explain(error)) from None
    archive, data = open_archive(settings), file.read(MAX_BYTES + 1)
    if yes and token is None:
        token = preview_plan(archive, data, options).token
    if token is None:
        plan = preview_plan(archive, data, options)
        with archive.database.read() as connection:
            study_uids = studies_in(connection, plan.rows)
        who = audit_log.command_line()
        audit_log.record(
            archive.database, who, audit_log.Action.LIST, study_uids, "pathology preview"
        )
    else:
        plan = apply_plan(archive, data, token, options)
    _show(plan)
    count = plan.counts.get(Outcome.RECORD, 0)
    if token is not None:
        click.echo(f"Results recorded: {count}")
    elif count:
        click.echo(f"Nothing was changed. To record these results, add --apply {plan.token}")
    if any(outcome.needs_attention for outcome in plan.counts):
        raise SystemExit(1)


def _show(plan: Plan) -> None:
    for note in plan.notes:
        click.echo(printable(note), err=True)
    print_table(_HEADINGS, map(_cells, plan.rows))
    click.echo(", ".join(f"{outcome}: {n}" for outcome, n in plan.counts.items()) or "No rows")


def _cells(row: PlannedRow) -> list[object]:
    target = row.target
    lesion = (target.patient_id, target.study_date, target.number) if target else ("", "", "")
    line = f"{row.sheet} {row.line}".lstrip()
    return [line, row.outcome, *lesion, row.histology, row.histology_text, row.reason]
