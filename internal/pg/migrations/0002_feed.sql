-- The event feed. Positions come from a sequence, so they have gaps: a slow
-- transaction fills one late, and a rolled-back one never does.

-- CACHE 1 hands positions out in time order, which gap ages rely on.
CREATE SEQUENCE relay_event_positions CACHE 1;

CREATE TABLE relay_events (
    position    bigint PRIMARY KEY,
    kind        text NOT NULL,
    user_id     text,
    host_id     text,
    cell_id     text,
    detail      jsonb,
    appended_at timestamptz NOT NULL
);

CREATE TABLE relay_feed_marks (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Events up to here have been deleted.
    pruned   bigint NOT NULL DEFAULT 0,
    -- No gap is left up to here. It only shortens the search for a start.
    settled  bigint NOT NULL DEFAULT 0
);
INSERT INTO relay_feed_marks DEFAULT VALUES;

CREATE FUNCTION relay_append_event(kind text, user_id text, host_id text, cell_id text, detail jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    taken bigint;
BEGIN
    FOR try IN 1..10 LOOP
        -- The clock is read after the position is taken, so every lower
        -- position is at least as old as this row says.
        taken := nextval('relay_event_positions');
        INSERT INTO relay_events
        VALUES (taken, kind, user_id, host_id, cell_id, detail, clock_timestamp())
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN;
        END IF;
    END LOOP;
    RAISE serialization_failure USING MESSAGE = 'feed append lost ten positions in a row to tombstones';
END $$;

-- Fills the due gaps among the next max_rows rows with tombstones. A tombstone
-- waits for a writer in flight and yields to its row. The wait is short, as the
-- caller's connection is also needed for heartbeats; blocked_at then names the
-- first position of the gap that a writer still holds.
CREATE FUNCTION relay_settle_feed(after bigint, max_rows integer, settle_after interval,
                                  OUT tombstones bigint, OUT blocked_at bigint)
LANGUAGE plpgsql SET lock_timeout = '50ms' AS $$
DECLARE
    budget CONSTANT bigint := 10000;
    gap record;
    written bigint;
BEGIN
    tombstones := 0;
    IF after < (SELECT pruned FROM relay_feed_marks) THEN
        RETURN;
    END IF;
    FOR gap IN
        SELECT previous + 1 AS low, position - 1 AS high, appended_at
        FROM (SELECT position, appended_at, lag(position, 1, after) OVER (ORDER BY position) AS previous
              FROM (SELECT position, appended_at FROM relay_events
                    WHERE position > after ORDER BY position LIMIT max_rows) page) neighbours
        WHERE position > previous + 1
        ORDER BY position
    LOOP
        EXIT WHEN gap.appended_at > now() - settle_after OR tombstones >= budget;
        BEGIN
            -- Ascending order keeps two settlers from deadlocking.
            INSERT INTO relay_events (position, kind, appended_at)
            SELECT missing, 'tombstone', gap.appended_at
            FROM generate_series(gap.low, least(gap.high, gap.low + budget - tombstones - 1)) missing
            ON CONFLICT DO NOTHING;
            GET DIAGNOSTICS written = ROW_COUNT;
            tombstones := tombstones + written;
        EXCEPTION WHEN lock_not_available THEN
            blocked_at := gap.low;
            RETURN;
        END;
    END LOOP;
END $$;

-- Moves the settled mark over at most max_rows rows, up to the first open gap.
CREATE FUNCTION relay_advance_feed(max_rows integer, settle_after interval,
                                   OUT head bigint, OUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
    start bigint := (SELECT greatest(settled, pruned) FROM relay_feed_marks);
    filled bigint := (SELECT tombstones FROM relay_settle_feed(start, max_rows, settle_after));
BEGIN
    SELECT coalesce(max(position), start) INTO head
    FROM (SELECT position, row_number() OVER (ORDER BY position) AS nth
          FROM (SELECT position FROM relay_events
                WHERE position > start ORDER BY position LIMIT max_rows) page) numbered
    WHERE position = start + nth;
    more := head - start = max_rows OR filled > 0;
    UPDATE relay_feed_marks SET settled = head WHERE settled < head;
END $$;
