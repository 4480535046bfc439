"""`work list`, and the signs and inbox items of work items."""

import shutil
import time

from tests.support.polling import poll_until
from tests.support.transcripts.writers import ClaudeWriter
from tests.support.work import format_commit_step


def get_rows(oko):
    return {row["name"]: row for row in oko.call("work.list")["items"]}


def wait_for_inbox(oko, *summary_parts):
    """Waits until the inbox has exactly one item for each of `summary_parts`, and returns the items."""

    def find_items():
        items = oko.call("inbox.list")["items"]
        summaries = [item["summary"] for item in items]
        is_match = len(items) == len(summary_parts) and all(
            map(str.__contains__, summaries, summary_parts, strict=True)
        )
        return [items] if is_match else None

    return poll_until(find_items, f"the inbox items {summary_parts}")[0]


def test_rows_follow_edits_commits_and_checks(oko, project):
    project.trust_settings(verify="true")
    agent = project.start_task("a")
    worktree, defect = agent["worktree"], oko.call("defects.record", title="Unowned")["id"]
    oko.start("bare", "--worktree", "bare")
    rows = get_rows(oko)
    assert [(row["id"], row["name"]) for row in rows.values()] == [
        (agent["work"], "a"),
        (defect, None),
        (None, "bare"),
    ]
    assert (rows["a"]["ahead"], rows["a"]["dirty"], rows[None]["dirty"]) == (0, False, None)

    project.write_files({"new/deep/file": "one\ntwo\n"}, worktree)
    row = get_rows(oko)["a"]
    assert (row["dirty"], row["diff"]) == (True, {"files": 1, "added": 2, "removed": 0})
    with oko.open_feed() as feed:
        commit = project.commit_files({"new/deep/file": "one\n"}, worktree)
        project.commit_files({"other": "the base moves\n"})
        row = feed.wait_until(
            lambda event: event["type"] == "work" and event["ahead"] == event["behind"] == 1
        )
    assert (row["name"], row["dirty"], row["diff"]["added"]) == ("a", False, 1)

    oko.get_output("done", "a")
    assert get_rows(oko)["a"]["verification"] == {"state": "passed", "commit": commit, "command": "true"}
    live_agents = {row["name"]: row for row in oko.call("sessions.live")["sessions"]}
    assert (live_agents["a"]["work"], live_agents["a"]["workTitle"]) == (agent["work"], "A task")
    project.commit_files({"later": "x\n"}, worktree)
    assert get_rows(oko)["a"]["verification"]["state"] == "stale"
    assert "stale  2 ahead, 1 behind  2 files +2 -0" in oko.get_output("work", "list")

    oko.get_output("end", "bare")
    assert oko.get_output("sessions", "names", "--worktrees").split() == ["a", "bare"]
    shutil.rmtree(project.get_worktree("bare"))
    reply = oko.call("work.list")
    assert [error["source"] for error in reply["unread"]] == [str(project.get_worktree("bare"))]
    assert reply["items"][-1]["dirty"] is None

    oko.project.rename(oko.project.with_name("moved"))
    oko.project.mkdir()
    assert len(oko.call("work.list")["unread"]) == 2
    assert "removed only the record of a" in oko.get_output("rm", "a", "--discard")


def test_a_work_item_has_one_inbox_item_at_each_step(oko, project):
    project.trust_settings(verify="test -f good")
    agent = project.start_task("a", text=f"A task\n{format_commit_step('one', 'x')}\nrun: touch draft")
    (item,) = wait_for_inbox(oko, "it left 1 commit ahead, 1 uncommitted file")
    assert "oko done" in item["command"]

    project.commit_files({"draft": ""}, agent["worktree"])
    assert oko.run("done", "a").returncode == 1
    wait_for_inbox(oko, "it left 2 commits ahead, its check failed")

    oko.send("a", f"{format_commit_step('good', 'x')}\nrun: oko done")
    (item,) = wait_for_inbox(oko, "is done: A task (`test -f good` passed on")
    assert (item["kind"], item["command"], item["work"]) == ("finished", "oko merge a", agent["work"])

    oko.wait_until_idle("a")
    project.commit_files({"later": "x"}, agent["worktree"])
    (item,) = wait_for_inbox(oko, "is stale")
    assert item["command"] == "oko done a"

    oko.get_output("merge", "a")
    wait_for_inbox(oko)
    poll_until(lambda: not oko.get_signs("a"))


def test_conflicting_branches_are_a_sign_of_both_agents_and_one_item(oko, project):
    project.start_committed_task("a", {"README": "ONE\ntwo\nthree\n"})
    agent = project.start_committed_task("b", {"README": "one\ntwo\nTHREE\n"})
    assert get_rows(oko)["a"]["conflictsWith"] == []

    project.commit_files({"README": "uno\ntwo\nTHREE\n"}, agent["worktree"])

    assert oko.wait_for_sign("a", "overlapping edits")["evidence"].endswith("that of b in README")
    assert oko.wait_for_sign("b", "overlapping edits")["evidence"].endswith("that of a in README")
    assert get_rows(oko)["a"]["conflictsWith"] == ["b"]
    poll_until(
        lambda: [item["sign"] for item in oko.call("inbox.list")["items"]].count("overlapping edits") == 1
    )
    oko.get_output("rm", "b", "--discard")
    poll_until(lambda: "overlapping edits" not in oko.get_signs("a") and not oko.get_signs("b"))


def test_edits_to_one_file_of_a_shared_checkout_are_a_sign_until_a_commit(oko, project):
    for name, *arguments in ("nested", "--worktree", "nested"), ("a",), ("b",):
        oko.start(name, *arguments)
        oko.send(name, f"edit: notes.txt {name}")
        oko.wait_for_state(name, "dialog")
        oko.get_output("answer", name, "allow")
        oko.wait_until_idle(name)

    sign = oko.wait_for_sign("a", "overlapping edits")

    assert sign["evidence"] == "it and b both have uncommitted edits to notes.txt in one checkout"
    assert "overlapping edits" not in oko.get_signs("nested")
    project.commit_files({"notes.txt": "both\n"})
    poll_until(lambda: not oko.get_signs("a"))


def test_an_interrupted_setup_is_a_sign_until_its_worktree_is_removed(oko, project):
    marker_path = oko.home / "started"
    project.trust_settings(setup=f"touch {marker_path}; while test -f {marker_path}; do sleep 0.1; done")
    process = oko.spawn("new", "A task", "--harness", "demo", "--name", "a")
    poll_until(marker_path.exists)
    oko.kill()
    marker_path.unlink()
    process.communicate()
    oko.get_output("up")

    (item,) = wait_for_inbox(oko, "work failed: its set-up was interrupted")

    assert (item["name"], item["session"], item["command"]) == ("a", None, "oko rm a")
    assert "work failed" in oko.get_output("sessions", "attention")
    oko.get_output("rm", "a")
    wait_for_inbox(oko)


def test_a_budget_is_set_on_a_work_item_or_in_the_configuration(oko, project):
    oko.write("config.toml", 'budget = 1\n[models."*"]\ninput = 1e6\noutput = 1e6\n')
    writer = (
        ClaudeWriter(oko.home, now=time.time() - 10).add_user_message("Hello.").add_answer("Done.").save()
    )
    project.start_task("a", "--budget", "2.5")

    assert oko.wait_for_sign(writer.session, "over budget")["evidence"].endswith("its budget is $1.00")
    sign = oko.wait_for_sign("a", "over budget")

    row = get_rows(oko)["a"]
    assert row["cost"] > row["budget"] == 2.5
    poll_until(lambda: oko.get_signs("a")["over budget"]["call"]["method"] == "work.budget")
    assert sign["evidence"].endswith("its budget is $2.50")
    oko.get_output(*oko.get_signs("a")["over budget"]["command"].split()[1:])
    poll_until(lambda: "over budget" not in oko.get_signs("a"))
    assert "from 0 to" in oko.run_expecting_error("work", "budget", "a", "1e12", code=2)
