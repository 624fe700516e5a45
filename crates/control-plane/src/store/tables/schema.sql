-- The tables of runs and of the audit log. The name of a function ends in the version of its definition.

DO $$
DECLARE
    reader text;
BEGIN
    -- Even `IF NOT EXISTS` would lock the tables at every start.
    IF to_regclass('stockade_runs') IS NOT NULL THEN
        RETURN;
    END IF;

    -- `record` is the run as it is stored; the other columns are taken from it.
    CREATE TABLE stockade_runs (
        id text COLLATE "C" PRIMARY KEY,
        started timestamptz NOT NULL,
        status text COLLATE "C" NOT NULL,
        exit_code integer,
        task text COLLATE "C" NOT NULL,
        team text COLLATE "C",
        caller text COLLATE "C" NOT NULL,
        owner text COLLATE "C" NOT NULL,
        node text COLLATE "C" NOT NULL,
        open boolean NOT NULL,
        revision bigint NOT NULL,
        memory_bytes bigint NOT NULL,
        record text NOT NULL
    );
    CREATE INDEX ON stockade_runs (started);
    CREATE INDEX ON stockade_runs (owner, id);
    CREATE INDEX ON stockade_runs (team, id) WHERE team IS NOT NULL;
    CREATE INDEX ON stockade_runs (owner) WHERE status = 'running';
    CREATE INDEX ON stockade_runs (team) WHERE status = 'running' AND team IS NOT NULL;

    -- `line` is the record as it was hashed; the other columns are taken from it.
    CREATE TABLE stockade_audit (
        seq bigint PRIMARY KEY,
        time timestamptz NOT NULL,
        logged timestamptz NOT NULL,
        shadowed boolean NOT NULL,
        kind text COLLATE "C" NOT NULL,
        run text COLLATE "C",
        task text COLLATE "C",
        team text COLLATE "C",
        caller text COLLATE "C",
        node text COLLATE "C",
        action text COLLATE "C",
        host text COLLATE "C",
        secret text COLLATE "C",
        line text NOT NULL
    ) PARTITION BY RANGE (seq);
    -- Each index gives one value's records in order. After `seq` come the columns that have fewer
    -- values, so a search for values that never meet reads one index and none of the table.
    CREATE INDEX ON stockade_audit (run, seq) WHERE run IS NOT NULL;
    CREATE INDEX ON stockade_audit (node, seq, time, kind, team, task, caller) WHERE node IS NOT NULL;
    CREATE INDEX ON stockade_audit (caller, seq, time, kind, team, task) WHERE caller IS NOT NULL;
    CREATE INDEX ON stockade_audit (task, seq, time, kind, team) WHERE task IS NOT NULL;
    CREATE INDEX ON stockade_audit (team, seq, time, kind) WHERE team IS NOT NULL;
    CREATE INDEX ON stockade_audit (kind, seq, time);
    CREATE INDEX ON stockade_audit (seq) WHERE shadowed;
    CREATE INDEX ON stockade_audit (host, seq, kind) WHERE host IS NOT NULL;
    CREATE INDEX ON stockade_audit (secret, seq, kind) WHERE secret IS NOT NULL;
    CREATE INDEX ON stockade_audit USING brin (time, logged) WITH (autosummarize = on);

    -- The times in each block of records. An index on `time` cannot give a period in the order of `seq`.
    CREATE TABLE stockade_audit_times (
        block bigint PRIMARY KEY,
        earliest timestamptz NOT NULL,
        latest timestamptz NOT NULL
    );

    -- Whoever could use the documents, for a backup say, keeps what moves out of them.
    FOR reader IN
        SELECT format('%s ON stockade_runs, stockade_audit, stockade_audit_times TO %s',
            privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_class, aclexplode(relacl)
        WHERE pg_class.oid = 'stockade_documents'::regclass AND grantee <> relowner AND privilege_type = 'SELECT'
    LOOP
        EXECUTE 'GRANT ' || reader;
    END LOOP;

    -- Version 0.1.0 reads the format only when it starts, and then replaces the function that it
    -- commits with. A trigger is what it cannot undo.
    CREATE OR REPLACE FUNCTION stockade_refuse_released_1() RETURNS trigger LANGUAGE plpgsql AS $refuse$
    BEGIN
        IF (SELECT value FROM stockade_documents WHERE key = 'format') NOT IN ('0', '1') THEN
            RAISE 'the store has been upgraded, and this replica is too old to write to it';
        END IF;
        RETURN NULL;
    END
    $refuse$;
    CREATE TRIGGER stockade_refuse_released BEFORE INSERT OR DELETE ON stockade_documents
        FOR EACH STATEMENT WHEN (current_query() = 'SELECT stockade_commit_1($1, $2, $3, $4, $5)')
        EXECUTE FUNCTION stockade_refuse_released_1();
END
$$;

-- What the filters of runs, short ids, and the search for actions on a caller or a task need.
DO $$
BEGIN
    IF to_regclass('stockade_runs_by_tail') IS NOT NULL THEN
        RETURN;
    END IF;
    ALTER TABLE stockade_audit ADD COLUMN subject text COLLATE "C";
    CREATE INDEX ON stockade_audit (subject, seq) WHERE subject IS NOT NULL;
    CREATE INDEX ON stockade_runs (status, id);
    CREATE INDEX ON stockade_runs (caller, id);
    CREATE INDEX ON stockade_runs (node, id);
    CREATE INDEX ON stockade_runs (task, id);
    CREATE INDEX stockade_runs_by_tail ON stockade_runs (right(id, 4), id);
END
$$;

-- For auditors. A task can put characters in a record that `jsonb` refuses; they stay as escapes.
CREATE OR REPLACE FUNCTION stockade_json(line text) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT regexp_replace(replace(line, '\\', '\u005c'), '\\u(0000|00[89].|20..)', '\\\\u\1', 'g')::jsonb
$$;

-- Makes the partitions for these records. Attaching one does not wait for readers, as creating it in place would.
CREATE OR REPLACE FUNCTION stockade_audit_prepare_1(first_seq bigint, last_seq bigint, size bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    FOR nth IN first_seq / size .. last_seq / size LOOP
        name := 'stockade_audit_' || nth;
        CONTINUE WHEN to_regclass(name) IS NOT NULL;
        LOCK TABLE ONLY stockade_audit IN SHARE UPDATE EXCLUSIVE MODE;
        CONTINUE WHEN to_regclass(name) IS NOT NULL;
        EXECUTE format('CREATE TABLE %I (LIKE stockade_audit)', name);
        EXECUTE format('ALTER TABLE stockade_audit ATTACH PARTITION %I FOR VALUES FROM (%s) TO (%s)',
            name, nth * size, (nth + 1) * size);
    END LOOP;
END
$$;

-- Drops the oldest partition if all of it is before `kept`, and otherwise deletes some of the
-- records before `kept` that are overdue. True if it removed anything.
CREATE OR REPLACE FUNCTION stockade_audit_trim_1(kept bigint, overdue timestamptz, size bigint)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
    oldest bigint;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('stockade retention', 0)) THEN
        RETURN false;
    END IF;
    SELECT min(substring(relname FROM '^stockade_audit_(\d+)$')::bigint) INTO oldest
    FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = 'stockade_audit'::regclass;
    IF (oldest + 1) * size <= kept THEN
        EXECUTE format('DROP TABLE %I', 'stockade_audit_' || oldest);
        RETURN true;
    END IF;
    SELECT min(seq) INTO oldest FROM stockade_audit WHERE seq < kept;
    DELETE FROM stockade_audit WHERE seq < kept AND seq < oldest + 10000 AND logged < overdue;
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    -- A backup or an auditor is reading. To wait for them would hold up every writer.
    RETURN false;
END
$$;

-- The sessions of version 0.1.0, which sets no name and is known by its statements. Where those are
-- hidden, for another role or by `track_activities`, waiting for the documents is enough.
CREATE OR REPLACE FUNCTION stockade_released_sessions_1() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    RETURN (
        SELECT string_agg(format('%s from %s', pid, coalesce(host(client_addr), 'this host')), ', ')
        FROM pg_stat_activity
        -- A pooler, or a host that has died, can leave a session open for hours.
        WHERE datname = current_database()
        AND (state = 'idle' AND state_change < clock_timestamp() - interval '1 minute') IS NOT TRUE AND (
            query IN (
                'SELECT value FROM stockade_documents WHERE key = $1',
                'SELECT stockade_commit_1($1, $2, $3, $4, $5)',
                'SET default_transaction_isolation = ''read committed''')
            OR starts_with(query, 'SELECT key, value FROM stockade_documents WHERE key >= $1 AND key < $2 ')
            OR (query = '<insufficient privilege>' OR state = 'disabled') AND NOT starts_with(application_name, 'stockade')
                AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'stockade_documents'::regclass AND NOT granted))
    );
END
$$;

-- Raises the format, unless version 0.1.0 is still there. Behind a pooler its statements are soon
-- overwritten by others. But it reads five times a second, so it shows while the documents are locked.
CREATE OR REPLACE FUNCTION stockade_shut_out_released_1() RETURNS text
LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
DECLARE
    sessions text;
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('stockade upgrade', 0))
        OR (SELECT value FROM stockade_documents WHERE key = 'format') <> '1'
    THEN
        RETURN NULL;
    END IF;
    LOCK TABLE stockade_documents IN ACCESS EXCLUSIVE MODE;
    FOR look IN 1..40 LOOP
        PERFORM pg_sleep(0.025);
        sessions := stockade_released_sessions_1();
        IF sessions IS NOT NULL THEN
            RETURN sessions;
        END IF;
    END LOOP;
    UPDATE stockade_documents SET value = '2' WHERE key = 'format' AND value = '1';
    RETURN NULL;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;
END
$$;
