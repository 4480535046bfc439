"""Helpers that several test modules share with test_signs.py."""

import math
import os
from itertools import count

from oko.core.agents import derive_agent_state
from oko.core.attention.norms import Norms, collect_samples, get_observation_start
from oko.core.attention.ranking import evaluate_signs
from oko.core.attention.sign_input import EvaluationContext, SignInput
from oko.core.governance.defects import OpenWork
from oko.core.terminals import LaunchRecord, TerminalStatus
from oko.core.times import format_time
from oko.io.storage.attention_files import load_attention_declaration
from oko.io.system.home import Home
from tests.support.transcripts.readers import save_and_read_activity

OPEN_WORK = {"open_work": (OpenWork("D1", "Parser"),)}
STOPPED_SIGN, PROSE_SIGN = "stopped with open work", "prose to the operator"
CALL_IDS = map(str, count())


def evaluate_session(writer, elapsed_seconds=0, other_writers=(), home=None, **sign_inputs):
    activity, norms = save_and_read_activity(writer), Norms()
    observed_since = get_observation_start(
        sign_inputs.get("reported_status"), has_terminal="terminal" in sign_inputs
    )
    for session_activity in (activity, *map(save_and_read_activity, other_writers)):
        norms.update_session(
            session_activity.session,
            collect_samples(
                session_activity,
                sign_inputs.get("claims", ()),
                0,
                sign_inputs.get("pauses", ()),
                observed_since if session_activity is activity else math.inf,
            ),
        )
    state = derive_agent_state(activity, sign_inputs.get("terminal"), sign_inputs.get("reported_status"))
    sign_input = SignInput(
        label="a", state=state, activity=activity, printed_waits=activity.waits, **sign_inputs
    )
    declaration = load_attention_declaration(Home(str(home or os.environ["HOME"])))
    return evaluate_signs(sign_input, EvaluationContext(declaration, norms, writer.now + elapsed_seconds))


def get_sign_evidence(*args, **sign_inputs):
    return {sign.sign: sign.evidence for sign in evaluate_session(*args, **sign_inputs).signs}


def write_call(writer, command, result="", seconds=0, error=False):
    return (
        writer.add_tool_call(call_id := next(CALL_IDS), command)
        .advance_clock(seconds)
        .add_tool_result(call_id, result, error=error)
    )


def write_commit(writer):
    return write_call(writer, "git commit -m Fix", f"[main {int(next(CALL_IDS)):07x}] Fix")


def build_terminal_status(state, dialog=None, changed_at=0.0, **status):
    return TerminalStatus(
        LaunchRecord(id="t", name="a", harness="demo", cwd="/", started_at=0),
        state,
        dialog,
        changed_at,
        **status,
    )


def format_wait_line(since_time, due_at, kind="host", name="4194399-1"):
    due_text = format_time(due_at).replace("Z", "000000Z") if due_at else "brak"
    return (
        f"czekam: host: build-7; gdzie: stado hosts; rodzaj: {kind}; od: "
        f"{format_time(since_time)}; termin: {due_text}; "
        f"pomiar: 42s, stado hosts up; id: {name}\n"
    )
