"""`haustra demo`."""

import time
from pathlib import Path

import click
from rich.progress import Progress

from haustra import accounts
from haustra.accounts import Principal, Role, TokenKind
from haustra.archive import Archive
from haustra.errors import ModelError
from haustra.jobs import heartbeats
from haustra.ops.counts import read_status
from haustra.settings import Settings
from haustra_server.cli.serving import dicom_port_option, http_port_option, overridden, serving
from haustra_server.demo.lesions import add_lesions
from haustra_server.demo.studies import SITES, VISITS, missing_frames, send

_LINK_SECONDS = 12 * 3600
_APART = {"database_url": None, "redis_url": None, "index_dir": None}
_LOOPBACK = {"dicom_host": "127.0.0.1", "http_host": "127.0.0.1"}
_PLAIN = {"http_tls_certificate": None, "behind_tls_proxy": False, "oidc_issuer": None}


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="demo-data",
    show_default=True,
    help="The demo's own data folder. It never touches the configured archive.",
)
@click.option(
    "--patients",
    type=click.IntRange(1, 999),
    default=4,
    show_default=True,
    help="How many patients to render.",
)
@dicom_port_option
@http_port_option
@click.pass_obj
def demo(settings: Settings, /, patients: int, **options: object) -> None:
    """Run a demo with synthetic exams.

    It prints a link that logs you in.
    """
    settings = overridden(settings, options).model_copy(update=_APART | _LOOPBACK | _PLAIN)
    with serving(settings) as supervisor:
        archive, total = Archive(settings), patients * VISITS * SITES
        with archive.database.read() as connection:
            missing = missing_frames(connection, patients)
        with Progress() as progress:
            if missing:
                send(settings, progress.track(missing, description="Sending frames"))
            for patient in range(patients):
                add_lesions(archive, patient)
            _await_index(archive, progress, total)
        admin = Principal("demo", Role.ADMIN)
        token = accounts.issue_token(archive.database, admin, TokenKind.LINK, _LINK_SECONDS)
        click.echo(f"\nOpen http://127.0.0.1:{settings.http_port}/login/{token}")
        click.echo("The link logs in once. Ctrl-C stops the server.")
        supervisor.watch()


def _await_index(archive: Archive, progress: Progress, total: int) -> None:
    task = progress.add_task("Indexing", total=total)
    while True:
        with archive.database.read() as connection:
            pending = read_status(connection).pending
            errors = [worker.error for worker in heartbeats.alive(connection) if worker.error]
        progress.update(task, completed=total - pending)
        if not pending:
            return
        if errors:
            raise ModelError(errors[0])
        time.sleep(0.2)
