"""A PgBouncer in transaction pooling mode, on loopback, in front of a test's PostgreSQL cluster.

with run_pgbouncer(cluster) as port:
    oko.env["OKO_DATABASE_URL"] = cluster.new_database().replace(f":{cluster.port}/", f":{port}/")
"""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.postgres import PASSWORD

PGBOUNCER = shutil.which("pgbouncer", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))

# Every setting that affects pooling, other than `pool_mode`, keeps its default.
_CONFIG_TEMPLATE = """\
[databases]
* = host=127.0.0.1 port={server_port}

[pgbouncer]
pool_mode = transaction
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
log_connections = 0
log_disconnections = 0
"""


@contextmanager
def run_pgbouncer(cluster):
    """Yields the port once PgBouncer accepts connections."""
    with (
        socket.socket() as reserved_socket,
        tempfile.TemporaryDirectory(prefix="oko-pgbouncer-") as directory,
    ):
        reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
        if os.uname().sysname != "Linux":  # only Linux lets two sockets bind one address with SO_REUSEADDR
            reserved_socket.close()
        os.chmod(directory, 0o755)
        Path(directory, "users.txt").write_text(f'"oko" "{PASSWORD}"\n')
        Path(directory, "pgbouncer.ini").write_text(
            _CONFIG_TEMPLATE.format(server_port=cluster.port, port=port)
        )
        user_options = ["--user", "nobody"] if os.getuid() == 0 else []  # PgBouncer cannot run as root
        command = [PGBOUNCER, *user_options, "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=directory, env={}, stderr=subprocess.PIPE, text=True) as process:
            try:
                log = []
                while "process up" not in (line := process.stderr.readline()):
                    assert line, "".join(log)
                    log.append(line)
                yield port
            finally:
                process.kill()
