CREATE TABLE IF NOT EXISTS stockade_documents (
    key bytea PRIMARY KEY,
    value bytea NOT NULL
);

-- The receipts by which a commit is settled: the number of each connection's last one.
CREATE TABLE IF NOT EXISTS stockade_commits (
    connection bytea PRIMARY KEY,
    number bigint NOT NULL,
    at timestamptz NOT NULL
) WITH (fillfactor = 20);

-- Writes documents, unless one that was read has changed. Replicas of version 0.1.0 call it too.
-- A null stands for an absent key. The name ends in the version of this definition.
CREATE OR REPLACE FUNCTION stockade_commit_1(
    expected_keys bytea[], expected_values bytea[],
    written_keys bytea[], written_values bytea[],
    durable boolean
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    lock_id bigint;
BEGIN
    -- Rows that do not exist yet cannot be locked, so the keys are. One order avoids deadlocks.
    FOR lock_id IN
        SELECT DISTINCT hashtextextended(encode(key, 'hex'), 0)
        FROM unnest(expected_keys || written_keys) AS key ORDER BY 1
    LOOP
        PERFORM pg_advisory_xact_lock(lock_id);
    END LOOP;

    IF EXISTS (
        SELECT FROM unnest(expected_keys, expected_values) AS expected(key, value)
        WHERE expected.value IS DISTINCT FROM
            (SELECT value FROM stockade_documents WHERE key = expected.key)
    ) THEN
        RETURN false;
    END IF;

    DELETE FROM stockade_documents WHERE key = ANY (ARRAY(
        SELECT key FROM unnest(written_keys, written_values) AS written(key, value)
        WHERE value IS NULL
    ));
    INSERT INTO stockade_documents
        SELECT * FROM unnest(written_keys, written_values) AS written(key, value)
        WHERE value IS NOT NULL
        ON CONFLICT (key) DO UPDATE SET value = excluded.value;

    IF NOT durable THEN
        SET LOCAL synchronous_commit = off;
    END IF;
    RETURN true;
END
$$;
