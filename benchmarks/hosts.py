"""Agents on hosts, behind one sshd on loopback: fan-out, a single send, listings, echo and idle traffic."""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.history import MESSAGE_TEXT
from benchmarks.measure import (
    format_duration,
    format_percentiles,
    measure_interleaved,
    open_temporary_oko,
    report_comparison,
    report_measurement,
)
from benchmarks.terminals import ECHO_SCRIPT, measure_echo_delays, override_harness_command, run_in_terminal
from benchmarks.tmux import open_tmux_server
from oko.harness.demo.driver import DemoDriver
from tests.support.hosts.cluster import SHELL_BANNER, HostCluster
from tests.support.polling import poll_until
from tests.support.pty_terminal import PtyTerminal

ROUND_TRIP_SECONDS = 0.05
IDLE_SECONDS = 40
TICKER_SCRIPT = (
    "import itertools, time\nfor count in itertools.count(): print(count, flush=True); time.sleep(0.05)"
)


@contextmanager
def open_cluster():
    with open_temporary_oko() as oko, HostCluster(oko) as cluster:
        yield cluster


def start_agents(machine, agent_count):
    """Returns their names."""
    names = [f"a{index}" for index in range(agent_count)]
    for name in names:
        params = {"harness": "demo", "name": name, "cwd": str(machine.project)}
        machine.register_for_cleanup(machine.call("sessions.start", **params))
    return names


def build_send_job(oko, addresses):
    def send():
        report = json.loads(oko.get_output("send", ",".join(addresses), MESSAGE_TEXT, "--json"))
        assert [row["delivery"] for row in report["sent"]] == ["submitted"] * len(addresses)

    return send


def open_peer_master(cluster, host_name):
    """Returns the `ssh` command line of a master connection other than Oko's. It ends with the proxy."""
    command = [*cluster.ssh_command, "-S", str(cluster.directory / f"{host_name}.sock")]
    subprocess.run([*command, "-MNf", host_name], env=cluster.oko.env, stdin=subprocess.DEVNULL, check=True)
    return command


def measure_fan_out(host_count=5, agents_per_host=20):
    with open_cluster() as cluster, ExitStack() as stack:
        addresses, agent_commands, host_commands = [], [], []
        for host_name in (f"h{index}" for index in range(host_count)):
            host = cluster.add_host(host_name)
            addresses += (f"{name}@{host_name}" for name in start_agents(host, agents_per_host))
            tmux = stack.enter_context(open_tmux_server(host))
            panes = [tmux.open_pane(DemoDriver.command) for _ in range(agents_per_host)]
            ssh_command = [*open_peer_master(cluster, host_name), host_name]
            steps = [
                f"paste-buffer -p -b text -t {pane} ; send-keys -t {pane} Enter".split() for pane in panes
            ]
            steps[0][:0] = "set-buffer", "-b", "text", MESSAGE_TEXT, ";"
            agent_commands += (shlex.join([*ssh_command, shlex.join(tmux.command + step)]) for step in steps)
            batch = [word for step in steps for word in (*step, ";")]
            host_commands.append(shlex.join([*ssh_command, shlex.join(tmux.command + batch)]))

        def build_shell_job(script):
            return lambda: subprocess.run(
                ["bash", "-ec", script], env=cluster.oko.env, input="", capture_output=True, check=True
            )

        oko_seconds, loop_seconds, batch_seconds = measure_interleaved(
            build_send_job(cluster.oko, addresses),
            build_shell_job("\n".join(agent_commands)),
            build_shell_job(" & ".join(host_commands) + " & for job in $(jobs -p); do wait $job; done"),
            round_count=7,
            after_each_round=lambda: time.sleep(0.7),
        )
        assert "Done." in tmux.run("capture-pane", "-p", "-t", panes[-1])
    job = f"Confirmed fan-out of 2 KB to {len(addresses)} agents on {host_count} hosts"
    peer, chart_label = "an unconfirmed `ssh HOST tmux` loop", "Fan-out to 5 hosts; ssh and tmux"
    report_comparison(job, oko_seconds, loop_seconds, peer, 3, chart_label=chart_label)
    peer = "one unconfirmed `ssh HOST tmux` for each host, all at once,"
    report_comparison("The same fan-out, against a batched script", oko_seconds, batch_seconds, peer)


def measure_single_send():
    with open_cluster() as cluster:
        oko, far, near = cluster.oko, cluster.add_host("far"), cluster.add_host("near")
        for machine in (oko, far, near):
            start_agents(machine, 1)
        echo_command = [*open_peer_master(cluster, "far"), "far", "cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(echo_command, env=oko.env, **pipes) as echo_process:
            assert echo_process.stdout.read(len(SHELL_BANNER)) == SHELL_BANNER.encode()
            far.proxy.round_trip_seconds = ROUND_TRIP_SECONDS

            def echo_line():
                echo_process.stdin.write(b"\n")
                echo_process.stdin.flush()
                assert echo_process.stdout.readline() == b"\n"

            local_seconds, near_seconds, far_seconds, echo_seconds = measure_interleaved(
                *(build_send_job(oko, [address]) for address in ("a0", "a0@near", "a0@far")),
                echo_line,
                round_count=25,
                after_each_round=lambda: time.sleep(0.12),
            )
    extra_seconds = far_seconds - local_seconds
    measurement = (
        f"{format_duration(far_seconds)}, against {format_duration(local_seconds)} locally: "
        f"{extra_seconds / echo_seconds:.2f} round trips more. "
        f"With no delay on the link, {format_duration(near_seconds)}"
    )
    job = "A remote send, with 50 ms of round trip"
    report_measurement(job, measurement, "at most one round trip more", extra_seconds <= echo_seconds)


def measure_listings(host_count=20):
    with open_cluster() as cluster, open_temporary_oko() as baseline_oko:
        oko, hosts = cluster.oko, [cluster.add_host(f"h{index}") for index in range(host_count)]
        baseline_oko.get_output("up")
        for machine in (oko, baseline_oko, *hosts):
            start_agents(machine, 1)
            machine.call("sessions.send", id="a0", text="Hello.", submit=True)
        for machine, item_count in ((oko, host_count + 1), (baseline_oko, 1)):
            poll_until(lambda m=machine, n=item_count: len(m.call("inbox.list")["items"]) == n, "the items")
        time.sleep(8)  # the services load their modules, index, and push their last counters
        hung_service = psutil.Process(hosts[0].call("service.status")["service"]["pid"])
        hung_service.suspend()
        try:
            for command in ("ls", "inbox"):
                seconds, baseline_seconds = measure_interleaved(
                    lambda command=command: oko.get_output(command),
                    lambda command=command: baseline_oko.get_output(command),
                    round_count=60,
                )
                ratio = seconds / baseline_seconds
                report_measurement(
                    f"`{command}` with {host_count} hosts, one of them hung",
                    f"{format_duration(seconds)}, {ratio - 1:+.0%} against no hosts",
                    "within 20%",
                    ratio <= 1.2,
                )
        finally:
            hung_service.resume()


def measure_echo(key_count=1000):
    program = [sys.executable, "-ISc", ECHO_SCRIPT]
    with open_cluster() as cluster:
        oko, host = cluster.oko, cluster.create_host("dev")
        override_harness_command(host, "demo", program)
        run_in_terminal(host, "demo", "echo")
        oko.get_output("hosts", "add", "dev")
        with PtyTerminal.run_oko(oko, "attach", "echo@dev") as terminal:
            oko_delays = measure_echo_delays(terminal, lambda delays: len(delays) == key_count)
        with open_tmux_server(host) as tmux:
            tmux.open_pane(program, "echo")
            command = [*open_peer_master(cluster, "dev"), "-t", "dev", shlex.join([*tmux.command, "attach"])]
            with PtyTerminal(command, oko.env | {"TERM": "xterm-256color"}, oko.project) as terminal:
                tmux_delays = measure_echo_delays(terminal, lambda delays: len(delays) == key_count)
    report_measurement(
        "Key to echo, attached to a remote agent",
        f"{format_percentiles(oko_delays)}; `ssh -t HOST tmux attach` {format_percentiles(tmux_delays)}",
        "p50 at most 1 ms more",
        statistics.median(oko_delays) - statistics.median(tmux_delays) <= 0.001,
    )


def measure_idle_traffic():
    with open_cluster() as cluster:
        idle_host, drawing_host = cluster.add_host("idle"), cluster.create_host("drawing")
        names = start_agents(idle_host, 20)
        build_send_job(cluster.oko, [f"{name}@idle" for name in names])()
        override_harness_command(drawing_host, "demo", [sys.executable, "-ISc", TICKER_SCRIPT])
        run_in_terminal(drawing_host, "demo", "ticker")
        cluster.oko.get_output("hosts", "add", "drawing")
        hosts_by_job = {
            "An idle host, with 20 agents": idle_host,
            "A host whose agent draws 20 times a second, with no viewer": drawing_host,
        }
        with cluster.oko.open_feed():
            time.sleep(8)  # the last counters are pushed
            for host in hosts_by_job.values():
                host.proxy.byte_count = 0
            time.sleep(IDLE_SECONDS)
        for job, host in hosts_by_job.items():
            assert cluster.get_host(host.home.name)["connected"]
            assert host.proxy.connection_count == 1
            rate = host.proxy.byte_count / IDLE_SECONDS
            report_measurement(job, f"{rate:.0f} bytes a second", "under 100", rate < 100)


def main():
    jobs = {
        "fan-out": measure_fan_out,
        "send": measure_single_send,
        "listings": measure_listings,
        "echo": measure_echo,
        "idle": measure_idle_traffic,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", choices=list(jobs), help=", ".join(jobs))
    for job in parser.parse_args().jobs or jobs:
        jobs[job]()


if __name__ == "__main__":
    main()
