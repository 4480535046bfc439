"""The service follows, indexes and prices the sessions of an OpenCode database."""

from contextlib import closing

from tests.support.polling import poll_until
from tests.support.transcripts.opencode_writer import DATABASE_PATH, OpenCodeWriter, open_database
from tests.support.transcripts.readers import (
    get_recent_timestamp,
    list_message_texts,
    read_next_text,
    run_complete_search,
    search_match_texts,
)


def test_sessions_are_followed_searched_and_erased(oko):
    oko.get_output("up")
    with closing(open_database(oko.home)) as database:
        old_writer = (
            OpenCodeWriter(oko.home, has_log=False).add_user_message("Old.").add_tool_call("c0", "ls")
        )
        old_writer.add_tool_result("c0", "heron").save(database)
        writer = OpenCodeWriter(oko.home, now=get_recent_timestamp()).add_user_message("Go.")
        with oko.open_feed() as feed:
            writer.add_tool_call("c1", "grep zebra").save(database)
            feed.wait_until(lambda event: event.get("state") == "working")
            writer.add_tool_result("c1", "quokka").add_answer("Done.").save(database)
            feed.wait_until(lambda event: event.get("state") == "idle")

        assert [search_match_texts(oko, word) for word in ("quokka", "heron")] == [["quokka"], ["heron"]]
        assert len(search_match_texts(oko, "zebra")) == 1
        assert list_message_texts(oko, old_writer.session) == ["Old.", "", "heron"]
        assert oko.get_json("usage", "--since", "2020-01-01T00:00:00Z")["total"]["tokens"]["output"] == 15
        with oko.spawn(
            "sessions", "messages", writer.session, "--follow", "--json", "--kind", "user"
        ) as process:
            try:
                assert read_next_text(process) == "Go."
                writer.add_user_message("More.").save(database)
                assert read_next_text(process) == "More."
            finally:
                process.kill()

        writer.delete_session().save(database)
        poll_until(lambda: not oko.get_json("sessions", "agents")["sessions"], "the session's removal")
        assert search_match_texts(oko, "quokka") == []
        assert b"quokka" not in b"".join(path.read_bytes() for path in oko.state.glob("index.db*"))

    (oko.home / DATABASE_PATH).write_bytes(b"corrupt" * 999)
    poll_until(lambda: "not a database" in str(run_complete_search(oko, "heron")["unread"]), "the error")


def test_commands_with_no_service_sum_and_erase_a_declared_harness(oko):
    account_home = oko.home / "second"
    oko.write(
        "config.toml",
        f'[harness.second]\nextends = "opencode"\nenv.XDG_DATA_HOME = "{account_home}/.local/share"',
    )
    writers = [
        OpenCodeWriter(account_home, now=get_recent_timestamp()).add_user_message(text).add_answer("Done.")
        for text in ("quokka", "heron")
    ]
    for writer in writers:
        writer.save()

    def sum_output_tokens():
        report = oko.get_json("usage", "--by", "model")
        return report["total"]["tokens"]["output"], len(report["unread"])

    def list_indexed_words():
        oko.get_output("sessions", "agents")
        content = b"".join(path.read_bytes() for path in oko.state.glob("index.db*"))
        return [word for word in ("quokka", "heron") if word.encode() in content]

    assert search_match_texts(oko, "quokka") == ["quokka"]
    assert sum_output_tokens() == (10, 0)

    content = (path := account_home / DATABASE_PATH).read_bytes()
    path.write_bytes(b"corrupt" * 999)
    assert (sum_output_tokens(), list_indexed_words()) == ((0, 1), ["quokka", "heron"])

    path.write_bytes(content)
    writers[0].delete_session().save()
    assert (sum_output_tokens(), list_indexed_words()) == ((5, 0), ["heron"])
