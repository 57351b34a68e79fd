"""Prometheus metrics. All but the requests' times come from the database, so any host serves."""

import os
from collections.abc import Iterator

import sqlalchemy as sa
from flask import Blueprint, Response, request
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    generate_latest,
    multiprocess,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from haustra.accounts import Role
from haustra.db.schema import features, instances
from haustra.ops.health import QUEUES, read_health
from haustra_server.web.access import allow
from haustra_server.web.access_log import seconds_so_far
from haustra_server.web.auditing import unrecorded
from haustra_server.web.context import archive

blueprint = Blueprint("metrics", __name__)

# Labelled by the view's name, since an address may hold a UID.
_REQUESTS = Histogram(
    "haustra_http_request_seconds",
    "Time until a response's headers were ready.",
    ["view", "status"],
    registry=None,
)


@blueprint.after_app_request
def _end(response: Response) -> Response:
    _REQUESTS.labels(request.endpoint or "", response.status_code).observe(seconds_so_far())
    return response


@blueprint.get("/metrics")
@allow(Role.ADMIN, Role.MONITOR)
@unrecorded
def show() -> Response:
    registry = CollectorRegistry()
    registry.register(_ArchiveCollector())
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(_REQUESTS)
    return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


class _ArchiveCollector(Collector):
    def collect(self) -> list[Metric]:
        return [*_health(), *_totals()]


def _health() -> Iterator[Metric]:
    health = read_health(archive())
    for name, count in vars(health.counts).items():
        yield GaugeMetricFamily(f"haustra_{name}", f"`{name}` of /api/v1/status.", count)
    oldest = GaugeMetricFamily(
        "haustra_oldest_job_seconds", "How long the oldest job has waited.", labels=["queue"]
    )
    for priority in QUEUES:
        oldest.add_metric([priority.name.lower()], health.oldest.get(priority, 0))
    yield oldest
    for size in "free", "total":
        disks = GaugeMetricFamily(
            f"haustra_disk_{size}_bytes", f"A disk's {size} space.", labels=["disk"]
        )
        for disk in health.disks:
            disks.add_metric([disk.name], getattr(disk, size))
        yield disks


def _totals() -> Iterator[Metric]:
    """Ids only rise, so the highest counts what has come in."""
    with archive().database.read() as connection:
        for name, table in ("objects_received", instances), ("frames_indexed", features):
            highest = connection.scalar(sa.select(sa.func.max(table.c.id))) or 0
            yield CounterMetricFamily(f"haustra_{name}", "For rates.", highest)
