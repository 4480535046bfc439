"""Fake `systemctl` and `loginctl` programs, first on the PATH of an `Oko`."""


class FakeSystemd:
    def __init__(self, oko, *, allows_lingering=True):
        self.calls_file = oko.project / "calls"  # the arguments of each `systemctl` call
        self.linger_file = oko.project / "linger"  # the output of `loginctl show-user`
        self.linger_file.write_text("Linger=no\n")
        enable_script = (
            f"echo Linger=yes >{self.linger_file}" if allows_lingering else "echo Access denied >&2; exit 1"
        )
        scripts = {
            "systemctl": f'echo "$@" >>{self.calls_file}',
            "loginctl": f'case "$*" in show-user*) cat {self.linger_file};; '
            f"*enable-linger) {enable_script};; esac",
        }
        for name, script in scripts.items():
            (oko.project / name).write_text(f"#!/bin/sh\n{script}\n")
            (oko.project / name).chmod(0o755)
        oko.env["PATH"] = f"{oko.project}:{oko.env['PATH']}"
