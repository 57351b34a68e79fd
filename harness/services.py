"""A private PostgreSQL, PgBouncer and Redis, on free loopback ports."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import redis

from harness.processes import free_port, is_listening, wait_until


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

    def new_database(self, name=None, options=""):
        """The URL of an empty database."""
        server = f"postgresql://haustra@127.0.0.1:{self.port}"
        name = name or f"db_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"


class PgBouncer:
    """In transaction mode, before all of a server's databases. It takes its connections in turn."""

    def __init__(self, postgresql):
        self.port, self._behind = free_port(), postgresql.port
        self._folder = Path(tempfile.mkdtemp(prefix="haustra-pgbouncer-"))
        self._folder.chmod(0o755)
        (self._folder / "users").write_text('"haustra" ""')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._behind}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self._folder}/users\n"
            "pool_mode = transaction\nserver_round_robin = 1\n"
        )
        user = ["--user=postgres"] if os.geteuid() == 0 else []
        command = ["/usr/sbin/pgbouncer", "--quiet", *user, self._folder / "pgbouncer.ini"]
        self._process = subprocess.Popen(command)
        wait_until(lambda: is_listening(self.port), "PgBouncer is ready")

    def before(self, url):
        return url.replace(f":{self._behind}/", f":{self.port}/")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)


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
