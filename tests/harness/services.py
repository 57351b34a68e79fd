"""A private PostgreSQL and Redis, on free loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import redis

from tests.harness.processes import free_port, is_listening, wait_until


class PostgreSQL:
    def __init__(self, *arguments):
        self.port, self._arguments = free_port(), arguments
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
        # It refuses to run as root, and its own user cannot reach into pytest's folders.
        self._as = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}
        self._folder = tempfile.mkdtemp(prefix="haustra-postgresql-")
        if self._as:
            shutil.chown(self._folder, "postgres")
        options = [
            "--auth=trust",
            "--username=haustra",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]
        initdb = [self.programs / "initdb", *options, self._folder]
        subprocess.run(initdb, check=True, capture_output=True, **self._as)
        self.start()

    def start(self):
        command = [self.programs / "postgres", "-D", self._folder, "-p", str(self.port), "-k", ""]
        command += self._arguments
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        ready = [self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL is ready")

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, name=None):
        """The URL of an empty database."""
        server = f"postgresql://haustra@127.0.0.1:{self.port}"
        name = name or f"db_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class Redis:
    def __init__(self, *arguments):
        self.port, self._arguments = free_port(), arguments
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.start()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen([*command, *self._arguments], stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port), "Redis is ready")

    def stop(self):
        self._process.kill()
        self._process.wait()

    close = stop
