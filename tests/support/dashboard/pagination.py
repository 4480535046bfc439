"""Helpers that several test modules share with test_pagination.py."""


def write_turns(writer, turns, size=2000):
    for turn in turns:
        writer.add_user_message(f"Step {turn}").add_tool_call(f"c{turn}", f"make {turn}")
        writer.add_tool_result(f"c{turn}", f"{turn} " + "x" * size, error=turn % 10 == 0).add_answer(
            f"Did {turn}"
        )
    return writer.save()
