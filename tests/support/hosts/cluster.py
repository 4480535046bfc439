"""Hosts behind one real sshd on loopback, each with its own key, home and proxy.

dev = hosts.add_host("dev")  # an `Oko`, for the far end
dev.start("parser")
dev.proxy.cut()

OpenSSH finds ~/.ssh through the passwd entry, so the `ssh` on the PATH of `oko` passes a throwaway `-F`.
"""

import os
import shlex
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress

from tests.support.hosts.proxy import LinkProxy
from tests.support.oko import Oko
from tests.support.polling import poll_until

SSHD_PATH = "/usr/sbin/sshd"
SHELL_BANNER = "Welcome to this host"


class HostCluster:
    def __init__(self, oko):
        self.oko = oko
        self.directory = oko.home.parent / "ssh"
        self.directory.mkdir()
        self._config_path, self._authorized_keys = self.directory / "config", self.directory / "keys"
        self._config_path.touch()
        self._port = None
        self._original_path = oko.env["PATH"]
        self.ssh_command = [shutil.which("ssh"), "-F", str(self._config_path)]
        write_script(self.directory / "ssh", f'exec {shlex.join(self.ssh_command)} "$@"')

    def __enter__(self):
        self._exit_stack = ExitStack()
        self.oko.env["PATH"] = f"{self.directory}:{self._original_path}"
        return self

    def __exit__(self, *_):
        with self._exit_stack:
            self.oko.run("down")  # it would reconnect, and so restart the hosts' services
        self.oko.env["PATH"] = self._original_path

    def create_host(self, name, *ssh_options, shell="/bin/sh"):
        """Returns a host that `oko hosts add NAME` can add. `ssh_options` are lines of its ssh config."""
        self._port = self._port or self._start_sshd()
        host = Oko(self.oko.home.parent, name, self.oko.fork_server)
        host.project = host.home / "project"
        host.project.mkdir()
        host.env |= {key: value for key, value in self.oko.env.items() if key == "OKO_TIMEOUTS"}
        self._exit_stack.enter_context(host)
        host.proxy = LinkProxy(self._port)
        self._exit_stack.callback(host.proxy.close)
        host.login_script = self.directory / f"{name}.sh"
        variables = shlex.join(f"{key}={value}" for key, value in (host.env | {"SHELL": "/bin/sh"}).items())
        write_script(
            host.login_script,
            f"cd {host.home}; printf '{SHELL_BANNER}'\n"
            f'exec env {variables} {shell} -c "$SSH_ORIGINAL_COMMAND"',
        )
        key_path = generate_key(self.directory / f"{name}.key")
        with self._authorized_keys.open("a") as file:
            file.write(f'command="{host.login_script}" {read_public_key(key_path)}\n')
        settings = (
            *ssh_options,
            *("HostName 127.0.0.1", f"Port {host.proxy.port}", "HostKeyAlias cluster", "IdentitiesOnly yes"),
            *(f"IdentityFile {key_path}", f"UserKnownHostsFile {self.directory}/known_hosts"),
            *("GlobalKnownHostsFile /dev/null", "KexAlgorithms curve25519-sha256"),
        )
        with self._config_path.open("a") as file:
            file.write(f"Host {name}\n" + "".join(f"  {setting}\n" for setting in settings))
        return host

    def add_host(self, name, *ssh_options, **options):
        host = self.create_host(name, *ssh_options, **options)
        host.get_output("up")  # as a fork, which costs less than the relay's start of it
        assert self.oko.get_json("hosts", "add", name)["connected"]
        return host

    def get_host(self, name):
        return next(host for host in self.oko.call("hosts.list")["hosts"] if host["name"] == name)

    def wait_for_link(self, name, *, connected):
        self.oko.wait_until(lambda: self.get_host(name)["connected"] == connected, f"the link to {name}")

    def _start_sshd(self):
        if os.getuid() == 0:
            os.makedirs("/run/sshd", 0o755, exist_ok=True)  # as root, it needs this empty chroot
        host_key = generate_key(self.directory / "host.key")
        (self.directory / "known_hosts").write_text(f"cluster {read_public_key(host_key)}\n")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        settings = (
            *(f"ListenAddress 127.0.0.1:{port}", f"HostKey {host_key}", "PidFile none", "StrictModes no"),
            *(f"AuthorizedKeysFile {self._authorized_keys}", "UsePAM no", "PasswordAuthentication no"),
            *("KbdInteractiveAuthentication no", "PermitUserRC no", "PrintMotd no", "MaxStartups 100"),
            f"SetEnv HOME={self.directory} ZDOTDIR={self.directory}",  # for the account's shell's rc files
        )
        (config_path := self.directory / "sshd_config").write_text("\n".join(settings) + "\n")
        process = subprocess.Popen(
            [SSHD_PATH, "-D", "-f", config_path, "-E", self.directory / "sshd.log"],
            env={},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._exit_stack.enter_context(process)
        self._exit_stack.callback(process.terminate)

        def is_listening():
            assert process.poll() is None, (self.directory / "sshd.log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True
            return False

        poll_until(is_listening, "sshd")
        return port


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def generate_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "test", "-f", path], check=True)
    return path


def read_public_key(key_path):
    return key_path.with_name(f"{key_path.name}.pub").read_text().strip()
