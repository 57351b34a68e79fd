"""`haustra retention`."""

import click

from haustra.audit import audit_log
from haustra.audit.audit_log import Action, command_line
from haustra.errors import InvalidInputError
from haustra.lifecycle import retention as policy
from haustra.settings import Settings
from haustra_server.bootstrap import open_existing
from haustra_server.cli.tables import print_table


@click.command()
@click.option(
    "--days", type=click.IntRange(1, 100_000), help="Use this in place of HAUSTRA_RETENTION_DAYS."
)
@click.option(
    "--gb",
    type=click.FloatRange(0, min_open=True),
    help="Use this in place of HAUSTRA_RETENTION_GB.",
)
@click.option("--apply/--dry-run", default=False, help="Delete the exams, or only list them.")
@click.pass_obj
def retention(settings: Settings, days: int | None, gb: float | None, apply: bool) -> None:
    """Preview or apply the retention policy.

    It lists the exams that the policy would delete now. Only --apply deletes them.
    """
    if days or gb:
        settings = settings.model_copy(update={"retention_days": days, "retention_gb": gb})
    if not policy.is_set(settings):
        raise InvalidInputError("No retention policy is set. Try one with --days or --gb")
    archive = open_existing(settings)
    with archive.database.read() as connection:
        plan = policy.plan(connection, settings)
    if plan.exams:
        uids = [study.study_instance_uid for study in plan.exams]
        audit_log.record(archive.database, command_line(), Action.LIST, uids, "retention plan")
        rows = [
            (e.day, e.objects, f"{e.size / 1e6:,.1f}", e.study_instance_uid) for e in plan.exams
        ]
        print_table(["Date", "Objects", "MB", "Study Instance UID"], rows)
    if apply:
        click.echo(f"Deleted {policy.apply(archive, command_line(), plan.exams):,} exams.")
    else:
        click.echo(
            f"{len(plan.exams):,} exams would go, and leave {plan.size_after / 1e9:,.2f} GB of "
            "files. Nothing was deleted."
        )
    if plan.spared:
        click.echo(f"{plan.spared:,} more are spared, since they have lesions or arrived lately.")
