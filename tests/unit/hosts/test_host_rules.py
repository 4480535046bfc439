"""Framing, qualification, splitting, merging and settlement."""

import json
import shlex
import subprocess

import pytest
from attrs import evolve, fields_dict
from hypothesis import given
from hypothesis import strategies as st

from oko.api import OPERATIONS
from oko.api.send import SendEachRequest, SendOperations, SendRequest
from oko.api.session_wait import SessionWaitOperations, Until, WaitRequest
from oko.api.work_start import StartWorkRequest
from oko.cli.remote import extract_host
from oko.core.delivery.state import DeliveryStage, DeliveryStatus
from oko.core.errors import UsageError
from oko.core.hosts.addresses import qualify_identifier, split_address
from oko.core.hosts.commands import rebuild_command
from oko.core.hosts.protocol import KEY_RETENTION_SECONDS, LinkedDelivery, RequestReport, RequestState
from oko.core.hosts.qualification import qualify_value
from oko.core.hosts.settlement import RemoteDelivery, settle_delivery
from oko.core.inbox.items import InboxItem, InboxKind
from oko.io.hosts.frames import FrameReader
from oko.io.hosts.ssh import SshTarget
from oko.io.system.home import Home
from oko.service.hosts.splitting import build_failures, build_params, merge_responses, split_request
from tests.support.hosts.cluster import write_script

DELIVERY = RemoteDelivery(id="M1", host="dev", machine="m", key="k", address="a", sent_at=0.0)


def find_host(address):
    return split_address(address)[1]


@given(
    st.binary(max_size=30),
    st.lists(st.dictionaries(st.text(max_size=5), st.text(max_size=5))),
    st.integers(1, 40),
)
def test_frames_do_not_depend_on_the_banner_or_the_chunk_size(banner, frames, chunk_size):
    data = banner + b"oko-output-follows\n" + b"".join(json.dumps(frame).encode() + b"\n" for frame in frames)
    reader, offsets = FrameReader(), range(0, len(data), chunk_size)

    assert [*reader.read_frames(data[offset : offset + chunk_size]) for offset in offsets] == frames


@given(st.text())
def test_a_qualified_identifier_is_one_printable_word_of_its_host(identifier):
    address = qualify_identifier(identifier, "dev")

    assert address.isprintable()
    assert not address.startswith("-")
    assert (address.replace(",", " ").split(), address.split("@")[1:]) == ([address], ["dev"])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("oko answer a allow --dialog 12", "oko answer a@dev allow --dialog 12"),
        (
            "oko sessions resume a && oko ask a --text-of M1",
            "oko sessions resume a@dev && oko ask a@dev --text-of M1@dev",
        ),
        ("oko rm a b --discard", "oko --host dev rm a b --discard"),
        ("oko merge", "oko --host dev merge"),
        ("oko attach '$(reboot)'", "oko attach __reboot_@dev"),
        ("oko attach a && reboot", None),
        ("oko attach a\nreboot", None),
    ],
)
def test_a_suggested_command_acts_only_on_its_host(command, expected):
    assert rebuild_command(command, "dev") == expected


@pytest.mark.parametrize(
    ("command_line", "host", "remaining_line"),
    [
        ("--host dev ls --host box", "dev", "ls --host box"),
        ("ls --all --host=dev --json", "dev", "ls --all --json"),
        ("sessions send a --text --host=dev", None, "sessions send a --text --host=dev"),
        ("exec a -- psql --host db", None, "exec a -- psql --host db"),
        ("--host dev new Task", None, "new --host dev Task"),
    ],
)
def test_the_host_option_is_not_taken_from_a_value(command_line, host, remaining_line):
    assert extract_host(command_line.split()) == (host, remaining_line.split())


@pytest.mark.parametrize("shell", ["sh", "bash", "fish"])
def test_the_remote_shell_passes_each_argument_as_text(tmp_path, shell):
    write_script(tmp_path / "my $oko", "printf '%s\\0' \"$@\"")
    arguments = ["it's", "a\\b\\", "$HOME; `id`", "", "~", "two\nlines"]
    target = SshTarget(Home(str(tmp_path)), "dev", "dev", "~/my $oko")

    *ssh_argv, remote_command = target.build_oko_command(arguments, has_tty=True, can_prompt=False)

    assert shlex.join(ssh_argv).endswith(" -- dev")
    assert subprocess.check_output([shell, "-c", remote_command], text=True).split("\0")[:-1] == arguments


def test_each_route_names_fields_of_its_request():
    for operation in OPERATIONS.values():
        assert set(operation.route.target_fields if operation.route else ()) <= set(
            fields_dict(operation.request_type)
        )


@given(st.lists(st.sampled_from(["a", "b", "a@dev", "b@dev", "a@box"]), min_size=1, unique=True))
def test_each_target_is_in_one_part_and_fails_alone(addresses):
    parts = split_request(
        SendOperations.send_each, SendEachRequest(ids=tuple(addresses), text="Hi"), find_host
    )
    report = merge_responses(
        [build_failures(SendOperations.send_each, part.addresses, "No") for part in parts]
    )

    assert len(parts) == len(set(map(find_host, addresses)))
    pairs = [(name, part.host) for part in parts for name in part.request.ids]
    assert sorted(pairs, key=str) == sorted(map(split_address, addresses), key=str)
    assert sorted(row.target for row in report.failed) == sorted(addresses)


def test_a_request_carries_nothing_of_this_machine():
    request = StartWorkRequest(cwd="/home/me/src/x", env={"KEY": "secret"}, umask=0, host="dev", text="Go")

    assert build_params(request, "dev", "/home/me") == {"cwd": "src/x", "text": "Go"}
    with pytest.raises(UsageError, match="D1@dev"):
        build_params(SendRequest(id="a", defect="D1"), "dev", "/home/me")
    parts = split_request(
        SessionWaitOperations.wait, WaitRequest(until=Until.IDLE, ids=("a", "a@dev")), find_host
    )
    assert [(part.host, part.request.ids) for part in parts] == [(None, ("a",)), ("dev", ("a",))]


@given(st.sampled_from(DeliveryStatus), st.sampled_from(DeliveryStage), st.sampled_from(RequestState))
def test_a_settlement_has_the_status_that_the_host_recorded(status, stage, state):
    linked = LinkedDelivery(address="a", message="M7@dev", delivery=status, stage=stage)

    result = settle_delivery(DELIVERY, RequestReport(state=state, deliveries=(linked,)), {}, 0.0).result

    assert (result.delivery_id, result.delivery) == ("M1", status)
    assert result.stage is not DeliveryStage.TYPING


@pytest.mark.parametrize(
    ("remote_id", "now", "expected"),
    [(None, 0.0, "refused"), ("M7@dev", 0.0, "unknown"), (None, KEY_RETENTION_SECONDS, "unknown")],
)
def test_a_message_is_unsent_only_if_the_host_would_remember_it(remote_id, now, expected):
    report = RequestReport(state=RequestState.FENCED)

    assert settle_delivery(evolve(DELIVERY, remote_id=remote_id), report, {}, now).result.delivery == expected


@pytest.mark.parametrize("command", ["oko new Task --host prod", "oko trust --socket=/tmp/other"])
def test_a_suggested_command_cannot_select_a_machine_or_a_socket(command):
    assert rebuild_command(command, "dev") is None


def test_the_command_in_a_signs_text_names_its_host():
    command = "oko sessions send a --text 'Run `oko done`.' --submit"
    fields = {"id": "1", "session": "s", "name": "a", "at": "", "summary": "", "sign": "looping"}
    item = InboxItem(**fields, kind=InboxKind.SIGN, command=command, detail=f"See `oko ls`. Run: {command}")

    expected_detail = (
        "See `oko --host dev ls`. Run: oko sessions send a@dev --text 'Run `oko done`.' --submit"
    )
    assert qualify_value(item, "dev").detail == expected_detail
