"""`oko sessions messages`."""

import pytest

from oko.core.limits import MAX_RECORD_VALUES
from oko.harness.pi.decoder import PiDecoder
from tests.support.transcripts.readers import (
    read_session_entries,
)
from tests.support.transcripts.writers import (
    WRITER_CLASSES,
    PiWriter,
)


@pytest.mark.parametrize("writer_class", WRITER_CLASSES)
@pytest.mark.parametrize(
    "encoding_variant",
    [
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: b"\n" + content.replace(b"\n", b"\n \n\n"),
        lambda content: content.rstrip(),
        lambda content: content.replace(b"\xef\xbf\xbd", b"\xff"),
    ],
    ids=["bom", "crlf", "blank lines", "no final newline", "invalid utf-8"],
)
def test_encoding_and_line_ending_variants_lose_no_entry(tmp_path, writer_class, encoding_variant):
    writer = (
        writer_class(tmp_path)
        .add_user_message("caf\ufffd")
        .add_tool_call("c", "ls")
        .add_tool_result("c", "a.py")
        .refuse_stop("more")
        .save()
    )
    expected_result = read_session_entries(tmp_path, writer.session)

    writer.path.write_bytes(encoding_variant(writer.path.read_bytes()))

    assert read_session_entries(tmp_path, writer.session) == expected_result
    assert (len(expected_result[0]), expected_result[1]) == (4, [])


@pytest.mark.parametrize("depth", [150, 990, 100_000])
def test_a_deeply_nested_record_skips_only_one_line(tmp_path, depth):
    pi = PiWriter(tmp_path).add_tool_call("c", "NEST")
    pi.add_raw_bytes(
        pi.drain_buffer().replace(b'"NEST"', b"[" * depth + b'"\\udcb2"' + b"]" * depth)
    ).add_user_message("after").save()

    entries, (cause,) = read_session_entries(tmp_path, pi.session)

    assert [entry.text for entry in entries] == ["after"]
    assert cause.startswith("line 2 ")


def test_a_session_file_is_read_regardless_of_its_name(tmp_path):
    first_writer = PiWriter(tmp_path).add_user_message("one").save()
    second_writer = PiWriter(tmp_path, first_writer.session, now=first_writer.now + 9).add_user_message("two")
    second_writer.path = first_writer.path.with_name("notes.jsonl")
    second_writer.save()

    assert [
        (entry.text, entry.number) for entry in read_session_entries(tmp_path, first_writer.session)[0]
    ] == [
        ("one", 1),
        ("two", 2),
    ]


def test_a_decoder_exception_skips_only_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(PiDecoder, "emit_user_message", lambda *_, **__: 1 / 0)
    pi = PiWriter(tmp_path).add_user_message("lost").add_answer("after").save()

    entries, (cause,) = read_session_entries(tmp_path, pi.session)

    assert [entry.text for entry in entries] == ["after"]
    assert cause.startswith("line 2 crashed its decoder: ZeroDivisionError")


def test_a_file_saved_as_utf_16_is_reported_once(tmp_path):
    pi = PiWriter(tmp_path).add_user_message("one").add_user_message("two").save()
    pi.path.write_text(pi.path.read_text(), encoding="utf-16")

    assert read_session_entries(tmp_path, pi.session) == ([], ["it is saved as UTF-16; save it as UTF-8"])


def test_the_value_limit_skips_one_line_and_ignores_commas_in_strings(tmp_path):
    comma_text = '{"a,\\' * MAX_RECORD_VALUES
    pi = PiWriter(tmp_path).add_tool_call("c", "MANY")
    pi.add_raw_bytes(
        pi.drain_buffer().replace(b'"MANY"', b"[%b0]" % (b"[]," * MAX_RECORD_VALUES))
    ).add_user_message(comma_text).save()

    entries, causes = read_session_entries(tmp_path, pi.session)

    assert [entry.text == comma_text for entry in entries] == [True]
    assert causes == ["line 2 holds more than 1,000,000 values"]
