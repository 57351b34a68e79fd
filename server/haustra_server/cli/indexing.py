"""`haustra status`, `retry`, `reindex` and `index`."""

import time

import click
from rich.console import Console
from rich.progress import Progress

from haustra.archive import Archive
from haustra.catalog import lookup
from haustra.errors import InvalidInputError, UnavailableError
from haustra.jobs import feature_versions, heartbeats, job_queue
from haustra.jobs.feature_versions import Version, VersionState
from haustra.ops.counts import read_status
from haustra.ops.health import read_health
from haustra.settings import Settings, anchored
from haustra_server.bootstrap import open_archive
from haustra_server.cli.tables import print_table

_FAILURES_SHOWN = 20


@click.command()
@click.pass_obj
def status(settings: Settings) -> None:
    """Show the state of the archive.

    It lists counts, queues, disks, models, workers and the first failures.
    """
    archive = open_archive(settings)
    health = read_health(archive)
    rows: list[tuple[str, object]] = list(vars(health.counts).items())
    rows += [(f"oldest {p.name.lower()} job", f"{age:,.0f} s") for p, age in health.oldest.items()]
    rows += [
        (f"free on the {disk.name} disk", f"{disk.free / 1e9:,.1f} GB") for disk in health.disks
    ]
    rows += [(f"model, {v.state}", v.model) for v in health.versions]
    rows += [(f"worker {w.name}", w.error or w.reindex_error or w.device) for w in health.workers]
    with archive.database.read() as connection:
        failed = lookup.list_instances(
            connection, state=lookup.Indexing.FAILED, limit=_FAILURES_SHOWN
        )
    print_table(["Archive", ""], rows + [(entry.sop_instance_uid, entry.error) for entry in failed])


@click.command()
@click.pass_obj
def retry(settings: Settings) -> None:
    """Queue every failed object again."""
    with open_archive(settings).database.write() as connection:
        count = job_queue.retry_failed(connection)
    click.echo(f"{count} queued")


@click.command()
@click.option("--model", help="The new model. By default, HAUSTRA_DEPTH_MODEL.")
@click.option("--wait", is_flag=True, help="Show progress until searches use the new model.")
@click.option("--stop", is_flag=True, help="Pause the work. `haustra reindex` resumes it.")
@click.option("--cancel", is_flag=True, help="Discard the work, and keep the old model.")
@click.pass_obj
def reindex(settings: Settings, model: str | None, wait: bool, stop: bool, cancel: bool) -> None:
    """Index every frame again with another model.

    The workers do the work. Searches use the old model until they have finished.
    """
    archive = open_archive(settings)
    if stop or cancel:
        if not feature_versions.interrupt(
            archive.database, VersionState.RETIRED if cancel else VersionState.PAUSED
        ):
            raise InvalidInputError("No reindex is under way")
        click.echo("Cancelled." if cancel else "Stopped. `haustra reindex` resumes it.")
        return

    from haustra_workers.depth import load_estimator
    from haustra_workers.indexing.pipeline import fingerprint

    with archive.database.read() as connection:
        building = feature_versions.all_versions(connection)[1:]
    if model:
        model = anchored(model)
    elif building:
        model = building[0].model
    else:
        model = settings.depth_model
    version = feature_versions.start(
        archive.database, model, fingerprint(load_estimator(model, settings.models_dir))
    )
    if version.state is VersionState.SERVING:
        click.echo(f"The archive is already indexed with {model}.")
    elif wait:
        _follow(archive, version)
    else:
        click.echo(f"Workers now index with {model}; `haustra status` shows how far they are.")


def _follow(archive: Archive, version: Version) -> None:
    with Progress(console=Console(stderr=True)) as progress:
        task, total = progress.add_task("Reindexing"), 0
        while True:
            with archive.database.read() as connection:
                states = {each.id: each.state for each in feature_versions.all_versions(connection)}
                left = read_status(connection).reindex_pending
                blocked = not left and feature_versions.is_incomplete(connection, version.id)
                troubles = [worker.reindex_error for worker in heartbeats.alive(connection)]
            total = max(total, left)
            progress.update(task, total=total, completed=total - left)
            if states.get(version.id) is VersionState.SERVING:
                break
            if states.get(version.id) is not VersionState.BUILDING:
                raise UnavailableError("The reindex was stopped")
            if None not in troubles:
                cause = troubles[0] if troubles else "No worker is running"
                raise UnavailableError(f"The reindex waits for a worker. {cause}")
            if blocked:
                raise UnavailableError(
                    "The new model failed on frames that are searchable now, so the old one still "
                    "serves. Run `haustra retry`, or `haustra reindex --cancel`"
                )
            time.sleep(0.5)
    click.echo(f"Searches now use {version.model}.")


@click.group()
def index() -> None:
    """Manage this host's search index."""


@index.command()
@click.pass_obj
def rebuild(settings: Settings) -> None:
    """Make the index again from the database. Searches wait for it."""
    archive = open_archive(settings)
    with archive.database.read() as connection:
        version = feature_versions.serving(connection)
    click.echo(f"{archive.index.rebuild(version.id)} frames")
