"""`haustra serve` and `haustra worker`."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import click

from haustra.archive import Archive
from haustra.jobs import feature_versions
from haustra.settings import Settings, authority
from haustra_server.bootstrap import open_archive
from haustra_server.runtime import processes
from haustra_server.runtime.probes import require_free_ports
from haustra_server.runtime.supervisor import Supervisor
from haustra_server.web.tls import check_transport

log = logging.getLogger("haustra")

_WORKER_NICENESS = 10
"""A backfill takes every core, and must not slow the searches that share them."""
_PORT = click.IntRange(1, 65535)
dicom_port_option = click.option(
    "--dicom-port", type=_PORT, help="The DICOM listener's port. Default: 11112."
)
http_port_option = click.option(
    "--http-port", type=_PORT, help="The web server's port. Default: 8780."
)


@click.command()
@dicom_port_option
@http_port_option
@click.option("--dicom-host", help="The address to listen on for DICOM. Default: 127.0.0.1.")
@click.option("--http-host", help="The address to listen on for HTTP. Default: 127.0.0.1.")
@click.option("--no-worker", is_flag=True, help="Store frames, and leave indexing for later.")
@click.pass_obj
def serve(settings: Settings, /, no_worker: bool, **options: object) -> None:
    """Run the DICOM listener and the web server.

    An embedded archive also runs a worker.
    """
    with serving(overridden(settings, options), with_worker=not no_worker) as supervisor:
        supervisor.watch()


@click.command()
@click.pass_obj
def worker(settings: Settings) -> None:
    """Run a worker, which indexes frames. In a cluster, start one for each GPU."""
    _prepare(open_archive(settings))
    supervisor = Supervisor(settings)
    with supervisor.running(indexing_worker):
        supervisor.watch()


def overridden(settings: Settings, options: dict[str, object]) -> Settings:
    return settings.model_copy(update={k: v for k, v in options.items() if v is not None})


@contextmanager
def serving(settings: Settings, *, with_worker: bool = True) -> Iterator[Supervisor]:
    dicom, http = (
        (settings.dicom_host, settings.dicom_port),
        (settings.http_host, settings.http_port),
    )
    require_free_ports(settings)
    check_transport(settings)
    _prepare(open_archive(settings))
    first = [
        processes.listener,
        *([indexing_worker] if with_worker and not settings.cluster else []),
    ]
    supervisor = Supervisor(settings)
    # The web server follows them, so that /healthz vouches for them.
    with (
        _shared_metrics(settings),
        supervisor.running(*first, processes.web_server, processes.housekeeper),
    ):
        log.info("DICOM: %s at %s", settings.ae_title, authority(*dicom))
        scheme = "https" if settings.http_tls_certificate else "http"
        log.info("Viewer and API: %s://%s", scheme, authority(*http))
        yield supervisor


def indexing_worker(settings: Settings, ready: Callable[[], None]) -> None:
    if settings.cluster:
        from haustra_workers.celery_worker import run_celery_worker

        ready()
        os.nice(_WORKER_NICENESS)
        run_celery_worker(Archive(settings))
    else:
        from haustra_workers.local_worker import run_local_worker

        os.nice(_WORKER_NICENESS)
        run_local_worker(Archive(settings), ready)


def _prepare(archive: Archive) -> None:
    archive.require_folder()
    wanted = archive.settings.depth_model
    if (serving := feature_versions.choose_first_model(archive.database, wanted)).model != wanted:
        log.warning(
            "The archive is indexed with %r, and stays so until `haustra reindex` brings in %r",
            serving.model,
            wanted,
        )
    archive.database.engine.dispose()


@contextmanager
def _shared_metrics(settings: Settings) -> Iterator[None]:
    """Several web processes add up their requests' times through files."""
    with TemporaryDirectory(prefix="haustra-metrics-") as folder:
        if settings.http_processes > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        yield
