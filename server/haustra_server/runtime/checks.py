"""The checks of `haustra doctor`. One that cannot go on raises an error that says why."""

import difflib
import os
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import redis
import sqlalchemy as sa

from haustra.archive import Archive
from haustra.db.engine import Database, Lock, Now, require_utf8
from haustra.db.schema import archive as archive_rows
from haustra.db.schema import metadata
from haustra.errors import HaustraError, UnavailableError
from haustra.ops.doctor_checks import CheckResult, fault, note, ok
from haustra.ops.health import read_health
from haustra.pacs import outbox
from haustra.pacs.peers import Peer, all_peers
from haustra.settings import Settings
from haustra_server.dimse import outbound
from haustra_server.dimse.callers import addresses_of
from haustra_server.dimse.tls import server_context
from haustra_server.runtime import probes
from haustra_server.web.tls import check_transport

_PREFIX = "HAUSTRA_"
_WAIT_SECONDS = 5
_ECHOES_AT_ONCE = 16
_MOST_SKEW_SECONDS = 60


def check_settings(settings: Settings) -> Iterator[CheckResult]:
    known = [f"{_PREFIX}{name.upper()}" for name in Settings.model_fields]
    for name in sorted(os.environ):
        if name.upper().startswith(_PREFIX) and name.upper() not in known:
            if meant := difflib.get_close_matches(name.upper(), known, 1, 0.85):
                yield fault(f"{name} is not a setting. Did you mean {meant[0]}?")
            else:
                yield note(f"{name} is not a setting, and is ignored")
    check_transport(settings)
    server_context(settings)
    way = "A cluster" if settings.cluster else "Embedded"
    yield ok(f"{way}, with the AE title {settings.ae_title}")


def check_folder(settings: Settings) -> Iterator[CheckResult]:
    """Before the archive is opened, which would make the folder, or another user's files in it."""
    folder = settings.data
    if not folder.exists():
        raise UnavailableError(
            f"{folder} does not exist. Check HAUSTRA_DATA. For a new archive, run `haustra serve`"
        )
    about = folder.stat()
    if about.st_uid != os.geteuid():
        raise UnavailableError(
            f"{folder} belongs to user id {about.st_uid}. Run Haustra and its commands as that user"
        )
    if not os.access(folder, os.W_OK):
        raise UnavailableError(f"{folder} cannot be written. Mount it for writing")
    if about.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield note(f"Other users can list {folder}. Run `chmod 700` on it")
    else:
        yield ok(f"{folder} is private and can be written")


def check_database(archive: Archive) -> Iterator[CheckResult]:
    with archive.database.read() as connection:
        skew = abs(connection.execute(sa.select(Now())).scalar_one() - time.time())
        is_marked = connection.scalar(sa.select(archive_rows.c.has_folder))
        for name in ("fsync", "synchronous_commit") if archive.settings.cluster else ():
            if connection.scalar(sa.select(sa.func.current_setting(name))) == "off":
                yield fault(f"A power cut could lose acknowledged objects. Set {name} = on")
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
    if skew > _MOST_SKEW_SECONDS:
        yield fault(f"Its clock is {skew:,.0f} s from this machine's. Run NTP on both")
    if is_marked:
        archive.require_folder()
    try:
        _try_writing(archive.database)
    except UnavailableError as error:
        yield fault(str(error))
    else:
        kind = "PostgreSQL" if archive.settings.cluster else "SQLite"
        yield ok(f"{kind} {version} answers, and can be written")


def _try_writing(database: Database) -> None:
    """Do to each table what intake and deletion would, under their lock, but to no row."""
    with database.write(Lock.CATALOGUE) as connection:
        for table in metadata.sorted_tables:
            same = {column: column for column in table.c}
            no_rows = table.select().where(sa.false())
            connection.execute(table.insert().from_select(list(table.c), no_rows))
            connection.execute(table.update().where(sa.false()).values(same))
            connection.execute(table.delete().where(sa.false()))
        require_utf8(connection)


def check_broker(settings: Settings) -> Iterator[CheckResult]:
    if not settings.redis_url:
        yield ok("An embedded archive needs none")
        return
    waits = {"socket_timeout": _WAIT_SECONDS, "socket_connect_timeout": _WAIT_SECONDS}
    try:
        with redis.Redis.from_url(settings.redis_url.get_secret_value(), **waits) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        yield fault(f"Redis does not answer. Start it, or check HAUSTRA_REDIS_URL. {error}")
    else:
        yield ok("Redis answers")


def check_server(settings: Settings) -> Iterator[CheckResult]:
    try:
        probes.probe_server(settings)
    except UnavailableError:
        probes.require_free_ports(settings)
        yield note("It does not run on this machine, and its ports are free for `haustra serve`")
    else:
        yield ok(f"It answers on ports {settings.dicom_port} and {settings.http_port}")


def check_work(archive: Archive) -> Iterator[CheckResult]:
    health = read_health(archive)
    counts = health.counts
    yield from map(fault, health.work_troubles)
    if counts.failed:
        yield note(f"{counts.failed:,} objects could not be indexed. See `haustra status`")
    if not health.work_troubles:
        yield ok(f"{counts.workers} at work, with {counts.pending:,} objects to index")


def check_disks(archive: Archive) -> Iterator[CheckResult]:
    for disk in read_health(archive).disks:
        yield fault(disk.trouble) if disk.trouble else ok(disk.summary)


def check_peers(archive: Archive) -> Iterator[CheckResult]:
    settings, peers = archive.settings, all_peers(archive.database)
    if not peers:
        yield note("None is registered. Add each tower and PACS with `haustra peer add`")
    if (source := settings.priors_from) and not (source in peers and peers[source].port):
        yield fault(f"HAUSTRA_PRIORS_FROM names {source}. Add it with `haustra peer add --port`")
    with archive.database.read() as connection:
        failed = outbox.list_errands(connection, state=outbox.State.FAILED, limit=1)
    for errand in failed:
        yield note(f"A request to {errand.peer} has failed. See `haustra errands`")
    with ThreadPoolExecutor(_ECHOES_AT_ONCE) as pool:
        yield from pool.map(partial(_check_peer, settings), peers.values())


def _check_peer(settings: Settings, peer: Peer) -> CheckResult:
    try:
        if not addresses_of(peer.host):
            return fault(f"{peer.host}, the host of {peer.ae_title}, has no address. Correct it")
    except UnavailableError as error:
        return fault(f"{error}. {peer.ae_title} is turned away meanwhile. Check the name server")
    if not peer.port:
        return ok(f"{peer.ae_title} has no port registered, so Haustra cannot call it")
    try:
        outbound.echo(settings, peer)
    except HaustraError as error:
        return fault(f"{error}. Check that it runs, and `haustra peer list`")
    return ok(f"{peer.ae_title} answers C-ECHO")
