"""The sessions of OpenCode before 1.2: a JSON file for each session, message and part under `storage/`."""

import os
from collections.abc import Callable, Iterator

import msgspec

from oko.harness.layouts import DocumentLayout, QueryDatabase, ReadDirectory
from oko.harness.opencode.database import DATABASE_LAYOUT, IMPORT_INTERVALS_QUERY
from oko.harness.opencode.records import SESSION_CREATED, SESSION_UPDATED, build_event, convert_message


class _SessionTimes(msgspec.Struct):
    updated: float


class _SessionDocument(msgspec.Struct):
    time: _SessionTimes


class JsonTreeLayout(DocumentLayout):
    def convert_document(self, path: str, document: bytes, read_directory: ReadDirectory) -> Iterator[bytes]:
        """`path` is `storage/session/PROJECT/SESSION.json`. Ids, and so file names, ascend with time."""
        storage = os.path.normpath(os.path.join(path, "../../.."))
        # A listing reads two records, and so opens no message file.
        yield build_event(SESSION_CREATED, document)
        yield build_event(SESSION_UPDATED, document)
        session = os.path.basename(path).removesuffix(".json")
        for message_id, message in read_directory(f"{storage}/message/{session}").items():
            yield from convert_message(
                message_id, message, read_directory(f"{storage}/part/{message_id}").values()
            )

    def was_imported(
        self, path: str, read_document: Callable[[], bytes], query_database: QueryDatabase
    ) -> bool:
        """Deleting a session leaves its document. Some upgrades skipped the import, or a project of it."""
        database_path = os.path.normpath(os.path.join(path, "../../../../opencode.db"))
        project = os.path.basename(os.path.dirname(path))
        for row in query_database(database_path, DATABASE_LAYOUT, IMPORT_INTERVALS_QUERY):
            match row:
                case (str(project_id), int(start), int(stop)) if project_id == project:
                    return (
                        start
                        <= msgspec.json.decode(read_document(), type=_SessionDocument).time.updated
                        < stop
                    )
        return False


JSON_TREE_LAYOUT = JsonTreeLayout()
