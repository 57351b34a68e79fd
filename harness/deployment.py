"""A Haustra run as its users run it: by its commands, on real ports."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
import requests

from harness import dcmtk, objects
from harness.processes import free_port, wait_until
from haustra.archive import Archive
from haustra.settings import Settings

HAUSTRA = Path(sys.executable).with_name("haustra")


class Deployment:
    """Embedded, unless the settings hold the two URLs. Leaving the `with` block stops it."""

    def __init__(self, folder, program=HAUSTRA, **settings):
        self.folder, self.program = folder, program
        self.dicom_port, self.http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        ports = {"dicom_port": self.dicom_port, "http_port": self.http_port}
        self.settings = {
            "data": folder / "data",
            "index_dir": folder / "index",
            **ports,
            **settings,
        }
        self.cluster = "database_url" in settings
        self.processes = []
        self._log = folder / "haustra.log"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        print(self.log)

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    @property
    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HAUSTRA_")}
        return inherited | {f"HAUSTRA_{k.upper()}": str(v) for k, v in self.settings.items()}

    @cached_property
    def archive(self):
        return Archive(Settings(**self.settings))

    def run(self, *arguments, check=True, input=None):
        command = [self.program, *map(str, arguments)]
        done = subprocess.run(
            command,
            env=self.environment,
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def spawn(self, *arguments):
        with self._log.open("a") as log:
            command = [self.program, *map(str, arguments)]
            process = subprocess.Popen(
                command, env=self.environment, cwd=self.folder, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    def start(self, worker=True):
        if worker and self.cluster:
            self.spawn("worker")
        self.server = self.spawn("serve", *([] if worker else ["--no-worker"]))
        wait_until(self._healthy, "the server is up")
        if worker and self.cluster:
            self.wait_for_status(lambda status: status["workers"], "a worker is up")
        return self

    def stop(self):
        """Stop every process, and return their exit statuses."""
        processes, self.processes = self.processes, []
        for process in processes:
            process.terminate()
        return [process.wait(120) for process in processes]

    def _healthy(self):
        assert self.server.poll() is None, self.log
        with suppress(requests.RequestException):
            return requests.get(f"{self.url}/healthz", timeout=2).ok

    def token(self, role):
        return self.run("token", "create", role, "--role", role).stdout.removesuffix("\n")

    @cached_property
    def http(self):
        """A session with an admin's token."""
        session = requests.Session()
        session.headers["Authorization"] = f"Bearer {self.token('admin')}"
        return session

    def get(self, path, **parameters):
        return self.http.get(f"{self.url}/api/v1{path}", params=parameters, timeout=120)

    def post(self, path, **options):
        return self.http.post(f"{self.url}/api/v1{path}", timeout=120, **options)

    def status(self):
        return self.get("/status").json()

    def wait_for_status(self, condition, what):
        # Asked more often, the server takes the cores from the worker that is waited for.
        wait_until(lambda: condition(self.status()), what, pause=0.3)

    def settle(self):
        """Wait until nothing is pending, and return the status."""
        self.wait_for_status(lambda status: status.get("pending") == 0, "nothing is pending")
        return self.status()

    def similar(self, dataset, frame=1, **parameters):
        answer = self.get(
            f"/instances/{dataset.SOPInstanceUID}/frames/{frame}/similar", **parameters
        )
        assert answer.ok, answer.text
        return answer.json()["results"]

    def store(self, *datasets, **options):
        dcmtk.store(self.dicom_port, *objects.saved(self.folder / "sent", *datasets), **options)

    def add_peer(self, ae="PACS", allow="store,query,retrieve", *options):
        self.run("peer", "add", ae, "--host", "127.0.0.1", "--allow", allow, *options)

    def listening_on(self, port):
        """The server's processes that hold a port."""
        return [
            child
            for child in psutil.Process(self.server.pid).children(recursive=True)
            if any(c.laddr.port == port and c.status == "LISTEN" for c in child.net_connections())
        ]
