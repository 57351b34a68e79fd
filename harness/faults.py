"""A seeded run of faults against a deployment, while several senders store frames in it."""

import os
import random
import re
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from io import BytesIO
from itertools import count

import numpy as np
import psutil
import requests
import sqlalchemy as sa

from harness import dcmtk
from harness.deployment import Deployment
from harness.objects import encoded, image, rendered
from harness.processes import is_running, wait_until
from harness.services import PostgreSQL, Redis
from haustra.db.schema import features, instances, jobs
from haustra.errors import UnavailableError
from haustra.jobs import feature_versions, heartbeats
from haustra_dicom.encoding.part10 import read_syntax

SENDERS = 3
MOST_WAITING = 6
"""Senders slow down past this backlog, so that the worker can finish it."""


@contextmanager
def small_disk(folder, megabytes):
    """A file system that can be filled. Yields False where this user may not mount one."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@dataclass
class Tally:
    faults: Counter = field(default_factory=Counter)
    acknowledged: dict = field(default_factory=dict)
    """Each object's data set, as it was sent, by its UID."""
    refused: int = 0
    """Transfers that ended without Success, and were tried again."""


class FaultRun:
    """`disk` holds the deployment's data and index. Only a cluster has the two services."""

    def __init__(self, deployment, disk, seed, postgresql=None, redis=None):
        self.deployment, self.disk, self.postgresql, self.redis = (
            deployment,
            disk,
            postgresql,
            redis,
        )
        self.seed, self.random = seed, random.Random(seed)
        self.tally, self._failed = Tally(), False
        self._done, self._hurry = threading.Event(), threading.Event()
        self.kinds = [self.kill_listener, self.kill_web_server, self.kill_worker, self.kill_all]
        self.kinds += [self.fill_disk] if disk else []
        if deployment.cluster:
            self.kinds += [self.restart_redis, self.empty_redis, self.restart_postgresql]

    def run(self, faults):
        """Every kind comes once in each round, in a random order."""
        rounds = (self.random.sample(self.kinds, len(self.kinds)) for _ in count())
        plan = [fault for _ in range(faults) for fault in next(rounds)][:faults]
        self.deployment.status()
        with ThreadPoolExecutor(SENDERS + 1) as pool:
            clients = [pool.submit(self._send, number) for number in range(SENDERS)]
            clients.append(pool.submit(self._search))
            try:
                for fault in plan:
                    self._await_success(clients)
                    time.sleep(self.random.uniform(0, 0.3))
                    self._hurry.clear()
                    fault()
                    self._note(fault.__name__)
                    self.tally.faults[fault.__name__] += 1
                self._await_success(clients)
            except BaseException:
                self._failed = True
                raise
            finally:
                self._done.set()
        for client in clients:
            client.result()
        return self.tally

    def _note(self, fault):
        with (self.deployment.folder / "haustra.log").open("a") as log:
            print(f"Fault {self.tally.faults.total() + 1}: {fault}", file=log)

    def kill_listener(self):
        self._kill_holder(self.deployment.dicom_port)

    def kill_web_server(self):
        self._kill_holder(self.deployment.http_port)

    def kill_worker(self):
        """In mid-batch."""
        held = sa.select(jobs.c.id).where(jobs.c.leased_until > time.time())
        worker = wait_until(self._worker, "a worker is at work")
        wait_until(lambda: self._read(lambda c: c.scalar(held)), "a batch is held")
        worker.kill()

    def kill_all(self):
        """Every process at once. A service manager would start the commands again."""
        commands, self.deployment.processes = self.deployment.processes, []
        ours, victims = str(self.deployment.settings["data"]), set()

        def all_are_gone():
            """Found by their settings, since the last fault may have orphaned some."""
            for process in psutil.process_iter(["environ"]):
                if (process.info["environ"] or {}).get("HAUSTRA_DATA") == ours:
                    victims.add(process)
            living = [*filter(is_running, victims)]
            for victim in living:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
            return not living

        wait_until(all_are_gone, "all are gone")
        for command in commands:
            command.wait()
        self.deployment.start()

    def fill_disk(self):
        """To the last byte, until a sender has been refused."""
        refused, ballast = self.tally.refused, self.disk / "ballast"
        with ballast.open("wb", buffering=0) as file:

            def fill():
                room = os.statvfs(self.disk)
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), 0, size() + room.f_bavail * room.f_frsize)
                return self.tally.refused > refused + SENDERS

            def size():
                return ballast.stat().st_size

            self._hurry.set()
            wait_until(fill, "the full disk refuses objects")
            time.sleep(self.random.uniform(0, 1))
        ballast.unlink()

    def restart_redis(self):
        self._restart(self.redis)

    def empty_redis(self):
        self.redis.client.flushall()

    def restart_postgresql(self):
        """An immediate shutdown, after which it recovers as from a crash."""
        self._restart(self.postgresql)

    def _restart(self, service):
        service.stop()
        time.sleep(self.random.uniform(0, 1))
        service.start()

    def _kill_holder(self, port):
        def holders():
            with suppress(psutil.Error):
                return self.deployment.listening_on(port)

        with suppress(psutil.NoSuchProcess):
            self.random.choice(wait_until(holders, "the port is held")).kill()

    def _worker(self):
        for worker in self._read(heartbeats.alive) or ():
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(int(worker.name.rpartition(":")[2]))
                if worker.device and is_running(process):
                    return process
        return None

    def _read(self, question):
        with suppress(UnavailableError), self.deployment.archive.database.read() as connection:
            return question(connection)

    def _await_success(self, clients):
        """So that each fault meets a server that is taking objects."""
        before = len(self.tally.acknowledged)

        def stored():
            self._hurry.set()
            assert not any(client.done() and client.result() for client in clients)
            return len(self.tally.acknowledged) > before

        wait_until(stored, "an object is acknowledged")

    def _send(self, sender):
        """Like a tower: it sends again what was not acknowledged, and never what was."""
        folder = self.deployment.folder / f"tower-{sender}"
        folder.mkdir()
        numbers, waiting = count(1), {}
        backlog = sa.select(sa.func.count()).select_from(jobs)
        while (waiting and not self._failed) or not self._done.is_set():
            if not waiting and (self._read(lambda c: c.scalar(backlog)) or 0) > MOST_WAITING:
                self._hurry.wait(3)
            while len(waiting) < 1 + sender % 2 and not self._done.is_set():
                number = next(numbers)
                rgb = np.roll(rendered(number % 4), (sender, number), (0, 1))
                exam = f"{self.seed}-{sender}-{number // 10}"
                dataset = image(rgb, exam, number, PatientID=f"P{number // 30}")
                (path := folder / f"{number}.dcm").write_bytes(data := encoded(dataset))
                waiting[path] = dataset.SOPInstanceUID, data_set(BytesIO(data))
            self._transfer(sender, waiting)
            time.sleep(0.3)

    def _transfer(self, sender, waiting):
        if not waiting:
            return
        options = "-v", "-R", "-xy", "-aet", f"TOWER{sender}", "-aec", "HAUSTRA"
        log = dcmtk.run("storescu", *options, "127.0.0.1", self.deployment.dicom_port, *waiting)
        for path, part in zip(list(waiting), log.stdout.split("Sending file")[1:], strict=False):
            if re.search(r"Store Response \(Success\)", part):
                uid, data = waiting.pop(path)
                self.tally.acknowledged[uid] = data
                path.unlink()
        self.tally.refused += bool(waiting)

    def _search(self):
        """A search may find the server away, but never gets a wrong answer or an internal error."""
        while not self._done.wait(0.5):
            if known := list(self.tally.acknowledged):
                path = f"/instances/{random.choice(known)}/frames/1/similar"
                with suppress(requests.RequestException):
                    answer = self.deployment.get(path, scope="all", group="frame")
                    assert answer.status_code in (200, 409, 503), answer.text


def run_faults(folder, *, cluster, seed, faults=None):
    """Make a deployment, hit it with faults (by default, each kind once) and check it."""
    with ExitStack() as stack:
        disk = folder / "disk"
        fillable = stack.enter_context(small_disk(disk, 64 + 4 * (faults or 16)))
        settings = {"data": disk / "data", "index_dir": disk / "index", "lease_seconds": 2}
        services = [stack.enter_context(closing(s())) for s in (PostgreSQL, Redis) if cluster]
        if cluster:
            settings |= {"database_url": services[0].new_database(), "redis_url": services[1].url}
        deployment = Deployment(folder, **settings)
        stack.callback(deployment.stop)
        run = FaultRun(deployment.start(), disk if fillable else None, seed, *services)
        tally = run.run(faults or len(run.kinds))
        assert_nothing_lost(deployment, tally)
        return tally


def data_set(file):
    """The bytes after the file meta information, which the receiver writes."""
    read_syntax(file)
    return file.read()


def assert_nothing_lost(deployment, tally):
    def settled():
        with suppress(requests.RequestException):
            return deployment.status().get("pending") == 0

    wait_until(settled, "all is indexed", 900)
    archive, wanted = deployment.archive, len(tally.acknowledged)
    counts = deployment.status()
    assert [counts[name] for name in ("instances", "frames")] == [wanted, wanted], counts
    assert [counts[name] for name in ("failed", "conflicts")] == [0, 0], counts

    rows = sa.select(instances.c.uid, instances.c.sha256, features.c.id).join(features)
    with archive.database.read() as connection:
        stored, version = connection.execute(rows).all(), feature_versions.serving(connection)
    assert sorted(row.uid for row in stored) == sorted(tally.acknowledged)
    for row in stored:
        with archive.files.path(row.sha256).open("rb") as file:
            assert data_set(file) == tally.acknowledged[row.uid]
    indexed = archive.index.columns(version.id)["feature"]
    assert sorted(indexed[indexed > 0]) == sorted(row.id for row in stored)

    answer = deployment.get(f"/instances/{stored[-1].uid}/frames/1/similar", scope="all")
    assert answer.json()["results"], answer.text
    deployment.run("verify")
