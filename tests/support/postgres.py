"""A private PostgreSQL cluster on loopback, with password authentication.

with Cluster() as cluster:
    oko.env["OKO_DATABASE_URL"] = cluster.new_database()
"""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg

PASSWORD = "s3cret-Qx7/@:#%pw"
_FAST_OPTIONS = (
    "-c fsync=off -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c shared_buffers=32MB"
)


def find_postgres_bin_directory():
    """Returns the directory of the server binaries, which is not on PATH on Debian."""
    candidates = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[-1:], shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in candidates if path), None)


class Cluster:
    def __init__(self, options=_FAST_OPTIONS):
        self._server_options = options
        self._bin_directory = find_postgres_bin_directory()
        self._database_numbers = itertools.count(1)
        self._system_user = (
            pwd.getpwnam("nobody") if os.getuid() == 0 else None
        )  # the server cannot run as root

    def __enter__(self):
        # A bound, non-listening socket reserves the port while the server is down.
        self._reserved_socket = socket.socket()
        self._reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved_socket.bind(("127.0.0.1", 0))
        self.port = self._reserved_socket.getsockname()[1]
        self._directory = Path(tempfile.mkdtemp(prefix="oko-postgres-"))
        (self._directory / "password").write_text(PASSWORD)
        if self._system_user:
            os.chown(self._directory, self._system_user.pw_uid, self._system_user.pw_gid)
        self._run_program(
            "initdb", "-U", "oko", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved_socket.close()
        shutil.rmtree(self._directory)

    @property
    def is_running(self):
        return (self._directory / "data/postmaster.pid").exists()

    def start(self):
        if not self.is_running:
            self._run_program(
                "pg_ctl", "start", "--wait", "-l", "log", "-o", f"-p {self.port} {self._server_options}"
            )

    def stop(self):
        if self.is_running:
            self._run_program("pg_ctl", "stop", "--wait", "-m", "fast")

    def create_database(self):
        name = f"ledger{next(self._database_numbers)}"
        with psycopg.connect(self.build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.build_url(name)

    def build_url(self, database, password=PASSWORD):
        return f"postgresql://oko:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def _run_program(self, program, *arguments):
        user = (
            {"user": self._system_user.pw_uid, "group": self._system_user.pw_gid, "extra_groups": []}
            if self._system_user
            else {}
        )
        result = subprocess.run(
            [self._bin_directory / program, "-D", "data", *arguments],
            cwd=self._directory,
            env={"PATH": "/usr/bin:/bin", "LC_ALL": "C"},
            capture_output=True,
            text=True,
            **user,
        )
        assert result.returncode == 0, result.stdout + result.stderr
