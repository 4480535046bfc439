"""The tables of `oko.db`. Migration N upgrades format N - 1 to N; a released migration never changes."""

from oko.io.registers.checksums import build_row_checksum_sql

# Part of format 2. Each writer also runs it, because the first databases of that format lack it.
LAST_IDS_SCRIPT = """
    -- Ids up to these were issued for records that a restore has lost. See io/storage/id_marker.py.
    CREATE TABLE IF NOT EXISTS lost_ids (prefix TEXT PRIMARY KEY, id INTEGER NOT NULL);
    CREATE VIEW IF NOT EXISTS last_ids (prefix, id) AS SELECT prefix, coalesce(max(id), 0) FROM (
        SELECT prefix, id FROM lost_ids
        UNION ALL SELECT 'B', max(id) FROM blockers
        UNION ALL SELECT 'C', max(id) FROM marks
        UNION ALL SELECT 'D', max(id) FROM defects
        UNION ALL SELECT 'I', max(id) FROM instructions
        UNION ALL SELECT 'M', max(id) FROM deliveries
        UNION ALL SELECT 'R', max(id) FROM rulings
    ) GROUP BY prefix;
"""

MIGRATIONS = (
    """
    CREATE TABLE commits (count INTEGER NOT NULL); -- see io/storage/integrity_marker.py
    INSERT INTO commits VALUES (0);

    CREATE TABLE launches (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL COLLATE NOCASE,
        session TEXT,
        started_at REAL NOT NULL,
        ended_at REAL,
        ending TEXT,
        record TEXT NOT NULL
    );
    CREATE INDEX launches_by_name ON launches (name, started_at);
    CREATE INDEX launches_by_session ON launches (session, started_at);
    CREATE INDEX launches_by_end ON launches (ended_at);

    CREATE TABLE defects (
        id INTEGER PRIMARY KEY,
        state TEXT NOT NULL,
        owner TEXT,
        title TEXT NOT NULL,
        product TEXT,
        surface TEXT,
        found_in TEXT,
        impact TEXT,
        evidence TEXT,
        repair TEXT,
        criterion TEXT,
        recorded_by TEXT NOT NULL,
        recorded_at TEXT NOT NULL,
        changed_at TEXT NOT NULL,
        revision TEXT,
        released_through INTEGER NOT NULL DEFAULT 0 -- instructions up to this one are from before a reopening
    );
    CREATE INDEX open_defects_by_owner ON defects (owner) WHERE state = 'open';

    CREATE TABLE notes (
        id INTEGER PRIMARY KEY,
        defect INTEGER NOT NULL REFERENCES defects,
        kind TEXT NOT NULL,
        text TEXT,
        author TEXT NOT NULL,
        at TEXT NOT NULL
    );
    CREATE INDEX notes_by_defect ON notes (defect);

    -- The sessions that one send bound to a defect together, as a sorted JSON list.
    CREATE TABLE cohorts (
        defect INTEGER NOT NULL REFERENCES defects,
        sessions TEXT NOT NULL,
        PRIMARY KEY (defect, sessions)
    );

    CREATE TABLE sends (
        id INTEGER PRIMARY KEY,
        sender TEXT NOT NULL,
        text TEXT NOT NULL,
        submit INTEGER NOT NULL,
        defect INTEGER REFERENCES defects,
        intervention TEXT NOT NULL,
        at TEXT NOT NULL,
        newest_ruling INTEGER -- of those that it was compared with, or 0; NULL if it is for no executor
    );
    CREATE INDEX sends_by_defect ON sends (defect);

    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY,
        send INTEGER NOT NULL REFERENCES sends,
        session TEXT,
        terminal TEXT,
        instructs INTEGER NOT NULL,
        opening TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        delivery TEXT NOT NULL,
        stage TEXT NOT NULL,
        cause TEXT,
        coordinate INTEGER NOT NULL,
        number INTEGER
    );
    CREATE INDEX deliveries_by_send ON deliveries (send);
    -- Under a long history, an index that begins with the session costs a fan-out a page for each target.
    CREATE INDEX deliveries_by_session ON deliveries (session);
    CREATE INDEX unfinished_deliveries ON deliveries (terminal) WHERE stage != 'done';

    CREATE TABLE instructions (
        id INTEGER PRIMARY KEY,
        delivery INTEGER NOT NULL UNIQUE REFERENCES deliveries,
        session TEXT NOT NULL,
        defect INTEGER NOT NULL REFERENCES defects,
        state TEXT NOT NULL,
        reason TEXT,
        judged_by TEXT
    );
    CREATE INDEX instructions_by_session ON instructions (session);
    CREATE INDEX held_instructions ON instructions (defect, session) WHERE state != 'retracted';

    CREATE TABLE rulings (
        id INTEGER PRIMARY KEY,
        subjects TEXT NOT NULL,
        session TEXT,
        ordinal INTEGER,
        said TEXT NOT NULL,
        said_at TEXT NOT NULL,
        recorded_by TEXT NOT NULL,
        recorded_at TEXT NOT NULL,
        superseded_at TEXT,
        superseded_by INTEGER REFERENCES rulings
    );
    CREATE INDEX rulings_in_force ON rulings (id) WHERE superseded_at IS NULL;

    -- The charge register. A send reads only counted_marks and troubled_marks.
    CREATE TABLE marks (
        id INTEGER PRIMARY KEY,
        kind TEXT NOT NULL CHECK (kind IN ('credit', 'commit', 'error')),
        identity TEXT NOT NULL,
        repo TEXT NOT NULL,
        "commit" TEXT NOT NULL,
        candidates TEXT NOT NULL,
        session TEXT,
        model TEXT,
        defect INTEGER REFERENCES defects,
        file TEXT,
        line INTEGER,
        message TEXT,
        doubt TEXT,
        lifted INTEGER NOT NULL DEFAULT 0,
        recorded_by TEXT NOT NULL,
        recorded_at TEXT NOT NULL,
        resolved_by TEXT,
        trouble TEXT AS (CASE
            WHEN lifted OR (session IS NULL AND resolved_by IS NOT NULL) THEN NULL
            WHEN kind = 'error' AND (coalesce(file, '') = '' OR coalesce(message, '') = ''
                                     OR typeof(line) != 'integer') THEN 'malformed'
            WHEN session IS NULL THEN iif(kind = 'credit', 'unreadable', 'unresolved')
        END)
    );
    CREATE INDEX counted_marks ON marks (session, kind, identity, lifted) WHERE NOT lifted;
    CREATE INDEX marks_by_model ON marks (model, kind, identity, session, lifted) WHERE NOT lifted;
    CREATE INDEX troubled_marks ON marks (id) WHERE trouble IS NOT NULL;
    CREATE INDEX marks_by_identity ON marks (identity);
    CREATE INDEX marks_by_defect ON marks (defect) WHERE defect IS NOT NULL;
    CREATE INDEX resolved_marks ON marks ("commit") WHERE resolved_by IS NOT NULL;

    CREATE TABLE model_calls (day TEXT PRIMARY KEY, calls INTEGER NOT NULL, unasked INTEGER NOT NULL);

    CREATE TABLE claims (
        id INTEGER PRIMARY KEY,
        session TEXT NOT NULL,
        defect INTEGER NOT NULL REFERENCES defects,
        at TEXT NOT NULL
    );
    CREATE INDEX claims_by_session ON claims (session);

    CREATE TABLE blockers (
        id INTEGER PRIMARY KEY,
        session TEXT NOT NULL,
        item TEXT,
        waits_on TEXT,
        reason TEXT,
        state TEXT NOT NULL,
        cause TEXT,
        recorded_by TEXT NOT NULL,
        at TEXT NOT NULL,
        cleared_at TEXT
    );
    CREATE INDEX blockers_by_session ON blockers (session);
    CREATE INDEX uncleared_blockers ON blockers (id) WHERE cleared_at IS NULL;
    CREATE TRIGGER blockers_end_with_their_defects AFTER UPDATE OF changed_at ON defects
    WHEN new.state != 'open' BEGIN
        UPDATE blockers SET cleared_at = new.changed_at, state = iif(state = 'standing', 'cleared', state)
        WHERE cleared_at IS NULL
          AND (item = 'D' || new.id OR (state = 'standing' AND waits_on = 'D' || new.id));
    END;

    CREATE TABLE signs (
        session TEXT NOT NULL,
        sign TEXT NOT NULL,
        occasion TEXT NOT NULL,
        evidence TEXT NOT NULL,
        at TEXT NOT NULL,
        UNIQUE (session, sign, occasion)
    );
    CREATE INDEX signs_by_time ON signs (at);

    -- One row for each cause of a text of the control pass.
    CREATE TABLE control (
        delivery INTEGER NOT NULL REFERENCES deliveries,
        errand TEXT NOT NULL,
        about TEXT NOT NULL,
        sign TEXT NOT NULL,
        occasion TEXT NOT NULL
    );
    CREATE INDEX control_by_delivery ON control (delivery);
    CREATE INDEX control_by_cause ON control (about, sign, delivery);
    """,
    """
    -- The texts that were reported as queued and then failed, until they are sent again or dismissed.
    CREATE TABLE undelivered (
        delivery INTEGER PRIMARY KEY REFERENCES deliveries,
        target TEXT NOT NULL, -- the session, or the one that has replaced it; the terminal if it had none
        failed_at REAL NOT NULL,
        notified_at TEXT -- when the session that sent it got a notice
    );
    CREATE TRIGGER queued_text_failed AFTER UPDATE OF delivery ON deliveries
    WHEN old.delivery = 'queued' AND new.delivery IN ('refused', 'typed', 'unknown') AND NOT EXISTS (
        SELECT 1 FROM instructions WHERE delivery = new.id AND state = 'retracted' AND judged_by IS NOT NULL)
    BEGIN
        INSERT OR IGNORE INTO undelivered (delivery, target, failed_at)
        VALUES (new.id, coalesce(new.session, new.terminal), (julianday('now') - 2440587.5) * 86400);
    END;
    -- It has arrived after all, or its text was sent again, or its sender has sent another since the notice.
    CREATE TRIGGER failed_text_superseded AFTER UPDATE OF delivery ON deliveries
    WHEN new.delivery IN ('submitted', 'queued') BEGIN
        DELETE FROM undelivered WHERE delivery = new.id OR (target IN (new.session, new.terminal) AND EXISTS (
            SELECT 1 FROM deliveries JOIN sends AS failed ON failed.id = deliveries.send, sends AS later
            WHERE deliveries.id = undelivered.delivery AND later.id = new.send
              AND (julianday(later.at) - 2440587.5) * 86400 >= failed_at - 0.001
              AND (later.text = failed.text OR (later.sender = failed.sender AND later.at > notified_at))));
    END;
    """
    + LAST_IDS_SCRIPT,
    f"""
    ALTER TABLE defects ADD COLUMN checksum BLOB;
    ALTER TABLE notes ADD COLUMN checksum BLOB;
    ALTER TABLE rulings ADD COLUMN checksum BLOB;
    ALTER TABLE blockers ADD COLUMN checksum BLOB;
    ALTER TABLE marks ADD COLUMN checksum BLOB;
    UPDATE defects SET checksum = {build_row_checksum_sql("defects")};
    UPDATE notes SET checksum = {build_row_checksum_sql("notes")};
    UPDATE rulings SET checksum = {build_row_checksum_sql("rulings")};
    UPDATE blockers SET checksum = {build_row_checksum_sql("blockers")};
    UPDATE marks SET checksum = {build_row_checksum_sql("marks")};
    """,
    """
    ALTER TABLE defects ADD COLUMN kind TEXT NOT NULL DEFAULT 'defect';
    CREATE TABLE workspaces (
        id TEXT PRIMARY KEY,
        defect INTEGER REFERENCES defects,
        removed_at REAL,
        record TEXT NOT NULL,
        checksum BLOB
    );
    CREATE INDEX current_workspaces ON workspaces (defect) WHERE removed_at IS NULL;
    -- A workspace with no worktree only holds its item's verification.
    CREATE TRIGGER shared_workspaces_end_with_their_defects AFTER UPDATE OF state ON defects
    WHEN new.state IN ('closed', 'withdrawn') BEGIN
        UPDATE workspaces SET removed_at = (julianday('now') - 2440587.5) * 86400
        WHERE removed_at IS NULL AND defect = new.id AND json_extract(record, '$.worktree') IS NULL;
    END;
    """,
    """
    -- A text that is sent again to a plain program is `unconfirmed`, which also supersedes its failure.
    DROP TRIGGER failed_text_superseded;
    CREATE TRIGGER failed_text_superseded AFTER UPDATE OF delivery ON deliveries
    WHEN new.delivery IN ('submitted', 'unconfirmed', 'queued') BEGIN
        DELETE FROM undelivered WHERE delivery = new.id OR (target IN (new.session, new.terminal) AND EXISTS (
            SELECT 1 FROM deliveries JOIN sends AS failed ON failed.id = deliveries.send, sends AS later
            WHERE deliveries.id = undelivered.delivery AND later.id = new.send
              AND (julianday(later.at) - 2440587.5) * 86400 >= failed_at - 0.001
              AND (later.text = failed.text OR (later.sender = failed.sender AND later.at > notified_at))));
    END;

    -- The requests of other machines, by idempotency key, and the deliveries that each has made.
    CREATE TABLE link_requests (key TEXT PRIMARY KEY, state TEXT NOT NULL, outcome BLOB, at REAL NOT NULL);
    CREATE INDEX link_requests_by_time ON link_requests (at);
    CREATE TABLE link_deliveries (
        delivery INTEGER PRIMARY KEY REFERENCES deliveries,
        key TEXT NOT NULL,
        address TEXT NOT NULL
    );
    CREATE INDEX link_deliveries_by_key ON link_deliveries (key);

    -- The deliveries whose target is on a host.
    CREATE TABLE remote_deliveries (
        delivery INTEGER PRIMARY KEY REFERENCES deliveries,
        host TEXT NOT NULL,
        machine TEXT NOT NULL,
        key TEXT NOT NULL,
        address TEXT NOT NULL,
        remote_id TEXT,
        is_settled INTEGER NOT NULL
    );
    CREATE INDEX remote_deliveries_by_key ON remote_deliveries (key);
    CREATE INDEX unsettled_remote_deliveries ON remote_deliveries (host) WHERE NOT is_settled;

    -- Each supervisor that has had an executor on a host, with the key that stands for it there.
    CREATE TABLE remote_teams (peer_key TEXT PRIMARY KEY, host TEXT NOT NULL, supervisor TEXT NOT NULL);
    CREATE TABLE role_grants (
        key TEXT PRIMARY KEY,
        peer_key TEXT NOT NULL REFERENCES remote_teams,
        recorded_by TEXT NOT NULL,
        remaining_count INTEGER NOT NULL
    );

    -- On a host: the supervisors of other machines, and a copy of their executors' open work.
    CREATE TABLE peer_supervisors (peer_key TEXT PRIMARY KEY, label TEXT NOT NULL);
    CREATE TABLE peer_work (
        peer_key TEXT NOT NULL,
        session TEXT NOT NULL,
        defect TEXT NOT NULL,
        title TEXT NOT NULL,
        instruction TEXT,
        since TEXT
    );
    """,
    """
    -- Each work item whose worktree is on a host. `copy_id` is NULL until that host has reported its copy.
    CREATE TABLE remote_items (
        defect INTEGER PRIMARY KEY REFERENCES defects,
        peer_key TEXT NOT NULL REFERENCES remote_teams,
        machine TEXT NOT NULL,
        copy_id TEXT,
        is_copy_finished INTEGER NOT NULL
    );
    -- On a host: each such copy, with the id of its item and the count of that item's reopenings so far.
    CREATE TABLE peer_items (
        defect INTEGER PRIMARY KEY REFERENCES defects,
        peer_key TEXT NOT NULL,
        item TEXT NOT NULL,
        reopen_count INTEGER NOT NULL,
        UNIQUE (peer_key, item)
    );
    """,
)

# Each connection logs the rows that it changes, so that every change is published.
CHANGE_LOG_SCRIPT = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE touched (kind TEXT, id INTEGER, session TEXT);
    CREATE TEMP TRIGGER defect_added AFTER INSERT ON defects BEGIN
        INSERT INTO touched VALUES ('defect', new.id, new.owner);
    END;
    CREATE TEMP TRIGGER defect_changed AFTER UPDATE ON defects BEGIN
        INSERT INTO touched VALUES ('defect', new.id, new.owner), ('defect', new.id, old.owner);
        INSERT INTO touched SELECT DISTINCT 'defect', new.id, session FROM instructions
            WHERE new.state != old.state AND defect = new.id AND state != 'retracted';
        INSERT INTO touched SELECT 'undelivered', delivery, target FROM undelivered
            WHERE new.state != old.state;
        INSERT INTO touched SELECT 'workspace', rowid, NULL FROM workspaces
            WHERE removed_at IS NULL AND defect = new.id;
    END;
    CREATE TEMP TRIGGER workspace_added AFTER INSERT ON workspaces BEGIN
        INSERT INTO touched VALUES ('workspace', new.rowid, NULL);
    END;
    CREATE TEMP TRIGGER workspace_changed AFTER UPDATE ON workspaces BEGIN
        INSERT INTO touched VALUES ('workspace', new.rowid, NULL);
    END;
    CREATE TEMP TRIGGER undelivered_added AFTER INSERT ON undelivered BEGIN
        INSERT INTO touched VALUES ('undelivered', new.delivery, new.target);
    END;
    CREATE TEMP TRIGGER undelivered_changed AFTER UPDATE ON undelivered BEGIN
        INSERT INTO touched
        VALUES ('undelivered', new.delivery, new.target), ('undelivered', old.delivery, old.target);
    END;
    CREATE TEMP TRIGGER undelivered_removed AFTER DELETE ON undelivered BEGIN
        INSERT INTO touched VALUES ('undelivered', old.delivery, old.target);
    END;
    CREATE TEMP TRIGGER peer_supervisor_added AFTER INSERT ON peer_supervisors BEGIN
        INSERT INTO touched VALUES ('peer', 0, NULL);
    END;
    CREATE TEMP TRIGGER peer_work_added AFTER INSERT ON peer_work BEGIN
        INSERT INTO touched VALUES ('peer', 0, new.session);
    END;
    CREATE TEMP TRIGGER peer_work_changed AFTER UPDATE ON peer_work BEGIN
        INSERT INTO touched VALUES ('peer', 0, new.session), ('peer', 0, old.session);
    END;
    CREATE TEMP TRIGGER peer_work_removed AFTER DELETE ON peer_work BEGIN
        INSERT INTO touched VALUES ('peer', 0, old.session);
    END;
    CREATE TEMP TRIGGER claim_added AFTER INSERT ON claims BEGIN
        INSERT INTO touched VALUES ('claim', new.id, new.session);
    END;
    CREATE TEMP TRIGGER blocker_added AFTER INSERT ON blockers BEGIN
        INSERT INTO touched VALUES ('blocker', new.id, new.session);
    END;
    CREATE TEMP TRIGGER blocker_changed AFTER UPDATE ON blockers BEGIN
        INSERT INTO touched VALUES ('blocker', new.id, new.session);
    END;
    CREATE TEMP TRIGGER delivery_changed AFTER UPDATE ON deliveries WHEN new.stage != 'typing' BEGIN
        INSERT INTO touched VALUES ('delivery', new.id, NULL);
        INSERT INTO touched SELECT 'undelivered', delivery, target FROM undelivered -- it may be a later copy
            WHERE target IN (new.session, new.terminal, old.session);
    END;
    CREATE TEMP TRIGGER instruction_added AFTER INSERT ON instructions BEGIN
        INSERT INTO touched VALUES ('instruction', new.id, new.session);
    END;
    CREATE TEMP TRIGGER instruction_changed AFTER UPDATE ON instructions BEGIN
        INSERT INTO touched VALUES ('instruction', new.id, new.session), ('instruction', new.id, old.session);
    END;
"""
