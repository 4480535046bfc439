"""Real nginx on loopback, with a throwaway certificate and the configuration of docs/phone.md."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from oko.core.devices import DEFAULT_PUBLIC_PORT
from tests.support.dashboard.sign_in import find_free_port
from tests.support.polling import poll_until

_MANUAL_PATH = Path(__file__).parents[3] / "docs/phone.md"
_CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -days 1 -keyout key.pem -out cert.pem"
)
_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
        {location}
    }}
}}
"""


@contextmanager
def run_tls_proxy(directory, upstream_port):
    """Yields the proxy's origin. Its access log is `access.log` in `directory`."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    assert program, "this test needs nginx; on Debian, `apt-get install nginx-light`"
    directory.mkdir()
    options = {"cwd": directory, "env": {"HOME": str(directory), "PATH": "/usr/bin:/bin"}}
    subprocess.run(_CERTIFICATE_COMMAND.split(), check=True, capture_output=True, **options)
    location = re.search(r"```nginx(.+?)```", _MANUAL_PATH.read_text(), re.DOTALL)[1]
    location, port = location.replace(str(DEFAULT_PUBLIC_PORT), str(upstream_port)), find_free_port()
    (directory / "nginx.conf").write_text(_CONFIG_TEMPLATE.format(port=port, location=location))

    def is_listening():
        assert process.poll() is None, (directory / "error.log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = [program, "-p", directory, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command, **options) as process:
        try:
            poll_until(is_listening, "nginx to listen")
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()
