"""Every command and every API method, through each interface, in a small home and a large one."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from operator import attrgetter
from pathlib import Path

from benchmarks.homes import HOME_SIZES, open_populated_home
from benchmarks.jobs import EXEMPT_JOBS, JOB_GROUPS
from benchmarks.measure import build_bare_python_job, format_duration, measure_seconds, report_measurement
from oko.api import OPERATIONS
from oko.cli import command_registry
from oko.client import Client, Refusal
from oko.io.rpc.connection import Connection, unwrap_result
from oko.io.storage.codec import to_camel_case
from tests.support.pty_terminal import PtyTerminal

TARGET_RATIO = 10  # times `python -c pass`
LOW_LATENCY_TARGET_RATIO = 3
LOW_LATENCY_JOBS = ("ls", "sessions names")  # the latter is a name's completion
_JOB_BUDGET_SECONDS = 0.5  # a job gets no further round once its samples add up to this
_STREAMING_ARGUMENTS = ("watch", "mcp", "--follow")
_MCP_INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "b", "version": "1"},
}
_MCP_INITIALIZE_REQUEST = (
    json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _MCP_INITIALIZE_PARAMS}) + "\n"
)


def list_uncovered_operations():
    jobs = [job for group in JOB_GROUPS for job in group.jobs]
    commands = {command.title for command in command_registry.list_commands()}
    commands.remove("oko ui")  # it needs a terminal, and the area `ui` measures it
    commands -= {
        command.title
        for job in jobs
        if (command := command_registry.find_command((job.command_line or "").split()))
    }
    return sorted(commands | set(OPERATIONS) - {job.method for job in jobs})


# Each of these context managers does the setup, and yields the function to time.


@contextmanager
def prepare_command(oko, job, params):
    arguments = [argument.format(**params) for argument in job.command_line.split()]
    if "attach" in arguments:
        with PtyTerminal(
            ["sh", "-c", 'read go; exec oko "$@"', "sh", *arguments], oko.env, oko.project
        ) as terminal:
            time.sleep(0.1)
            yield lambda: (terminal.write(b"\n"), terminal.wait_until_displayed("Oko's demo agent"))
    elif any(argument in _STREAMING_ARGUMENTS for argument in arguments):
        processes = []

        def read_first_line():
            processes.append(process := oko.spawn(*arguments))
            print(_MCP_INITIALIZE_REQUEST, end="", file=process.stdin, flush=True)
            assert process.stdout.readline(), process.stderr.read()

        try:
            yield read_first_line
        finally:
            for process in processes:
                process.kill()
                process.communicate()
    else:
        yield lambda: oko.get_output(*arguments)


def build_wire_params(oko, job, params):
    cwd_params = {"cwd": str(oko.project)} if job.method == "defects.repaired" else {}
    return {to_camel_case(name): value for name, value in params.items()} | cwd_params


@contextmanager
def prepare_socket_call(oko, job, params):
    with closing(Connection(str(oko.state / "oko.sock"))) as connection:
        yield lambda: connection.call(job.method, build_wire_params(oko, job, params))


@contextmanager
def prepare_websocket_call(oko, job, params):
    with oko.open_feed() as feed:
        yield lambda: unwrap_result(feed.request(job.method, **build_wire_params(oko, job, params)))


@contextmanager
def prepare_client_call(oko, job, params):
    function = attrgetter(job.method)(Client(str(oko.state / "oko.sock")))
    yield lambda: function(**params)


JOB_INTERFACES = {
    "command": prepare_command,
    "socket": prepare_socket_call,
    "websocket": prepare_websocket_call,
    "client": prepare_client_call,
    "alone": prepare_command,  # with no service; last, since stopping the service ends the agents
}


def is_supported(job, group, interface):
    if JOB_INTERFACES[interface] is prepare_command:
        return job.command_line is not None and (group.runs_in_process or interface == "command")
    if job.method in ("sessions.attach", "service.may_stop"):  # internal to the CLI
        return interface == "socket"
    return job.method is not None and (interface == "websocket" or not job.method.startswith("feed."))


def measure_job(oko, job, interface, round_count, baseline_samples):
    samples = []
    while (
        len(samples) < (1 if job.name in EXEMPT_JOBS else round_count) and sum(samples) < _JOB_BUDGET_SECONDS
    ):
        with JOB_INTERFACES[interface](oko, job, job.params | (job.setup(oko) or {})) as invoke:
            samples.append(measure_seconds(invoke))
        job.teardown(oko)
    if interface == "command":
        baseline_samples.append(measure_seconds(build_bare_python_job(oko)))
    return statistics.median(samples)


def measure_home(oko, options):
    """Returns the seconds per job and interface, and the median of the interleaved `python -c pass`."""
    seconds, baseline_samples = defaultdict(dict), []

    def measure_interfaces(interfaces):
        for group in JOB_GROUPS:
            selected_jobs = [
                job for job in group.jobs if any(pattern in job.name for pattern in options.patterns or [""])
            ]
            if job_cases := [
                (interface, job)
                for interface in interfaces
                for job in selected_jobs
                if is_supported(job, group, interface)
            ]:
                with group.fixture(oko):
                    for interface, job in job_cases:
                        try:
                            seconds[job.name][interface] = measure_job(
                                oko, job, interface, options.rounds, baseline_samples
                            )
                        except (AssertionError, Refusal) as error:
                            report_measurement(
                                f"`{job.name}`, by {interface}", f"failed: {error!s:.300}", "no error", False
                            )

    oko.start_service()
    oko.get_output("completion", "bash")  # compiles the commands' bytecode, as an installation does
    measure_interfaces([interface for interface in options.way if interface != "alone"])
    oko.get_output("down", "--all")
    measure_interfaces([interface for interface in options.way if interface == "alone"])
    return seconds, baseline_samples and statistics.median(baseline_samples)


def report_summary(home, seconds, baseline_seconds):
    jobs = (job.name for group in JOB_GROUPS for job in group.jobs if job.name not in EXEMPT_JOBS)
    durations_seconds = {
        name: seconds[name]["command"] for name in jobs if "command" in seconds.get(name, ())
    }

    def format_ratio(duration_seconds):
        return (
            f"{format_duration(duration_seconds)}, "
            f"{duration_seconds / baseline_seconds:.1f} times `python -c pass`"
        )

    report_measurement(
        f"The median of {len(durations_seconds)} common commands, {home} home",
        format_ratio(statistics.median(durations_seconds.values())),
    )
    for name in filter(durations_seconds.__contains__, LOW_LATENCY_JOBS):
        report_measurement(
            f"`oko {name}`, {home} home",
            format_ratio(durations_seconds[name]),
            f"at most {LOW_LATENCY_TARGET_RATIO} times",
            durations_seconds[name] <= LOW_LATENCY_TARGET_RATIO * baseline_seconds,
        )
    sorted_names = sorted(durations_seconds, key=durations_seconds.get, reverse=True)
    for name in [name for name in sorted_names if durations_seconds[name] > TARGET_RATIO * baseline_seconds]:
        report_measurement(
            f"`oko {name}`, {home} home",
            format_ratio(durations_seconds[name]),
            f"at most {TARGET_RATIO} times",
            False,
        )
    if names_within_target := [
        name for name in sorted_names if durations_seconds[name] <= TARGET_RATIO * baseline_seconds
    ]:
        qualifier_text = "" if names_within_target == sorted_names else "other "
        job = f"The slowest {qualifier_text}command in that home, `oko {names_within_target[0]}`"
        report_measurement(
            job,
            format_ratio(durations_seconds[names_within_target[0]]),
            f"at most {TARGET_RATIO} times",
            True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="only the jobs whose name contains one of these")
    parser.add_argument("--home", nargs="+", choices=HOME_SIZES, default=list(HOME_SIZES))
    parser.add_argument("--way", nargs="+", choices=JOB_INTERFACES, default=list(JOB_INTERFACES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the homes here, for up to a day")
    options = parser.parse_args()
    if uncovered_names := list_uncovered_operations():
        sys.exit(f"benchmarks/jobs.py has no job for {', '.join(uncovered_names)}")
    rows = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory(prefix="oko-") as temporary_directory:
        for home in options.home:
            with open_populated_home(
                Path(options.keep or temporary_directory).resolve() / home, HOME_SIZES[home]
            ) as oko:
                seconds, baseline_seconds = measure_home(oko, options)
            if baseline_seconds:
                report_summary(home, seconds, baseline_seconds)
            for name, samples_by_interface in seconds.items():
                for interface, duration_text in samples_by_interface.items():
                    rows[name][interface].append(f"{duration_text * 1000:,.{int(duration_text < 0.01)}f}")
    for name, samples_by_interface in rows.items():
        report_measurement(
            f"`{name or 'oko'}`",
            {
                interface: " / ".join(duration_texts)
                for interface, duration_texts in samples_by_interface.items()
            },
        )


if __name__ == "__main__":
    main()
