"""The ledger's tables, as migrations that both databases accept verbatim. A released step never changes.

User text is stored as UTF-8 bytes, since PostgreSQL's TEXT cannot contain a NUL.
"""

from oko.io.storage.checksums import build_checksum_sql

TITLE_CHECKSUM_SQL = build_checksum_sql("convert_to(title, 'UTF8')")

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE oko_sessions (
            session_key TEXT PRIMARY KEY,
            session TEXT NOT NULL,
            machine TEXT NOT NULL -- that has its transcript
        )""",
        "CREATE INDEX oko_sessions_by_machine ON oko_sessions (machine)",
        """CREATE TABLE oko_messages (
            session_key TEXT NOT NULL,
            number BIGINT NOT NULL,
            session TEXT NOT NULL,
            said_at TEXT,
            words BYTEA NOT NULL,
            cwd TEXT,
            PRIMARY KEY (session_key, number)
        )""",
        """CREATE TABLE oko_mismatches (
            session_key TEXT NOT NULL,
            number BIGINT NOT NULL,
            cause TEXT NOT NULL,
            PRIMARY KEY (session_key, number)
        )""",
        """CREATE TABLE oko_readings (
            session_key TEXT NOT NULL,
            number BIGINT NOT NULL,
            session TEXT NOT NULL,
            said_at TEXT,
            title TEXT NOT NULL,
            kind TEXT NOT NULL,
            reader TEXT NOT NULL,
            read_at TEXT NOT NULL,
            state TEXT,
            state_by TEXT,
            state_at TEXT,
            PRIMARY KEY (session_key, number)
        )""",
        "CREATE INDEX oko_readings_by_kind ON oko_readings (kind, state, session_key, number)",
    ),
    (
        """CREATE TABLE oko_machines (
            id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            heard_at DOUBLE PRECISION NOT NULL, -- by the database's clock, as is the next
            published_at DOUBLE PRECISION NOT NULL,
            agents BYTEA NOT NULL, -- JSON, as is the next
            ranking BYTEA NOT NULL
        )""",
    ),
    (
        """CREATE TABLE oko_origins (
            session_key TEXT NOT NULL,
            cwd TEXT NOT NULL,
            repository TEXT, -- JSON, as in oko_readings; NULL outside any repository
            PRIMARY KEY (session_key, cwd)
        )""",
        "ALTER TABLE oko_readings ADD COLUMN scope TEXT",
        "ALTER TABLE oko_readings ADD COLUMN repository TEXT",
        "UPDATE oko_readings SET scope = 'global' WHERE kind = 'rule'",
    ),
    (
        "ALTER TABLE oko_messages ADD COLUMN checksum BYTEA",
        f"UPDATE oko_messages SET checksum = {build_checksum_sql('words')}",
        "ALTER TABLE oko_readings ADD COLUMN checksum BYTEA",
        f"UPDATE oko_readings SET checksum = {TITLE_CHECKSUM_SQL}",
    ),
)
