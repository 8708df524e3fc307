-- Cells, seats, assignments, moves and rehome.
-- Nothing has a foreign key to relay_cells: checking one locks the cell's row.

-- relay_require is the guard of a flight: it rolls everything back unless ok.
CREATE FUNCTION relay_require(ok boolean, reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	IF ok IS NOT TRUE THEN
		RAISE EXCEPTION USING ERRCODE = 'RL001', MESSAGE = reason;
	END IF;
END $$;

-- relay_held is the guard of a cell row's lock: it passes on the time at which
-- the lock was taken, and rolls everything back if none was.
CREATE FUNCTION relay_held(locked_at timestamptz, reason text) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM relay_require(locked_at IS NOT NULL, reason);
	RETURN locked_at;
END $$;

CREATE TABLE relay_cells (
	cell_id  text PRIMARY KEY,
	origin   text NOT NULL UNIQUE,
	region   text NOT NULL,
	enabled  boolean NOT NULL DEFAULT true,
	capacity integer NOT NULL,
	-- What the cell last asked for. An operator's resize outlives restarts
	-- until this changes.
	configured_capacity integer NOT NULL,
	reserved integer NOT NULL DEFAULT 0,
	CHECK (reserved BETWEEN 0 AND capacity)
) WITH (fillfactor = 20);

CREATE TABLE relay_cell_admission (
	cell_id    text PRIMARY KEY,
	state      text NOT NULL DEFAULT 'general'
		CHECK (state IN ('general', 'migration-only', 'existing-only')),
	generation bigint NOT NULL DEFAULT 1,
	-- Set by a drain on SIGTERM: the state to take again at the next start.
	restart_state    text,
	drain_started_at timestamptz,
	drain_pace       interval,
	drain_grace      interval,
	-- A held cell's moves stay queued.
	held boolean NOT NULL DEFAULT false
) WITH (fillfactor = 20);

-- Written by each cell.
CREATE TABLE relay_cell_heartbeats (
	cell_id     text PRIMARY KEY,
	incarnation uuid NOT NULL,
	started_at  timestamptz NOT NULL,
	period      interval NOT NULL,
	hard_cap    integer NOT NULL,
	beat_at     timestamptz NOT NULL,
	ready       boolean NOT NULL DEFAULT false,
	-- Until when the last ready heartbeat vouches for the cell.
	well_until  timestamptz NOT NULL,
	connections integer NOT NULL DEFAULT 0,
	controls    integer NOT NULL DEFAULT 0,
	splices     integer NOT NULL DEFAULT 0,
	feed_lag_ms bigint,
	safety      jsonb NOT NULL DEFAULT '{}',
	holds       jsonb NOT NULL DEFAULT '[]',
	-- Earlier incarnations may have left seats. The sweep clears this.
	inherited   boolean NOT NULL DEFAULT true
) WITH (fillfactor = 20);
CREATE INDEX relay_cell_heartbeats_inherited ON relay_cell_heartbeats (cell_id) WHERE inherited;

-- Written by directors.
CREATE TABLE relay_cell_health (
	cell_id    text PRIMARY KEY,
	reached_at timestamptz NOT NULL DEFAULT now(),
	-- The first failed probe since any director last reached the cell.
	missed_at  timestamptz,
	-- Time spent unwell while other cells were heard.
	unwell_for interval NOT NULL DEFAULT '0',
	judged_at  timestamptz NOT NULL DEFAULT now(),
	dead_at    timestamptz,
	-- Counted when the mark goes, which is when the cell must check its seats.
	deaths     bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- A host's row here is also the lock on its seats, move and decision.
CREATE TABLE relay_assignments (
	user_id text COLLATE "C" NOT NULL,
	host_id text COLLATE "C" NOT NULL,
	cell_id text NOT NULL,
	epoch   bigint NOT NULL CHECK (epoch > 0),
	-- Raised by reconciliation, so that a commit still on its way cannot land.
	fence       bigint NOT NULL DEFAULT 0,
	reason      text NOT NULL,
	assigned_at timestamptz NOT NULL DEFAULT now(),
	-- When the host was first placed, or last lost a seat.
	seated_at   timestamptz NOT NULL DEFAULT now(),
	-- The cell's last release. A claim that it overtook must not take a seat,
	-- since nothing would release that again.
	released_by    uuid,
	released_claim bigint,
	-- The rehome decision for this epoch: where the host would rather be.
	wanted_region text,
	wanted_at     timestamptz,
	rehomed_at    timestamptz,
	PRIMARY KEY (user_id, host_id)
) WITH (fillfactor = 85);
-- For an operator who knows a host's id and not its user. The collation keeps
-- other statements on the primary key.
CREATE INDEX relay_assignments_by_host ON relay_assignments (host_id COLLATE "POSIX");

CREATE TABLE relay_seats (
	user_id text COLLATE "C" NOT NULL,
	host_id text COLLATE "C" NOT NULL,
	cell_id text NOT NULL,
	-- A pending seat has a deadline; a connected one has a claim.
	lapses_at   timestamptz,
	incarnation uuid,
	claim       bigint,
	generation  bigint,
	rehomable   boolean NOT NULL DEFAULT false,
	claimed_at  timestamptz,
	PRIMARY KEY (user_id, host_id, cell_id),
	CHECK ((lapses_at IS NULL) = (incarnation IS NOT NULL))
);
-- Only a statement that names this collation can use the index. Otherwise the
-- planner would find one host's seat by walking a cell that its statistics,
-- taken before the cell filled, show as empty.
CREATE INDEX relay_seats_by_cell ON relay_seats (cell_id COLLATE "C", incarnation, lapses_at);
-- Finds the cells with lapsed seats without a visit to each cell.
CREATE INDEX relay_seats_pending ON relay_seats (lapses_at) WHERE claim IS NULL;

-- Unfinished moves only, at most one per host.
CREATE TABLE relay_moves (
	user_id text COLLATE "C" NOT NULL,
	host_id text COLLATE "C" NOT NULL,
	move_id uuid NOT NULL DEFAULT gen_random_uuid(),
	kind    text NOT NULL CHECK (kind IN ('rehome', 'drain', 'manual')),
	state   text NOT NULL DEFAULT 'queued' CHECK (state IN ('queued', 'registering', 'registered')),
	-- Rehomes wait on a fleet-wide rate, so they queue apart from other moves.
	queue   text GENERATED ALWAYS AS (
		CASE WHEN state <> 'queued' THEN 'started' WHEN kind = 'rehome' THEN 'rehome' ELSE 'operator' END) STORED,
	source_cell_id text NOT NULL,
	source_epoch   bigint NOT NULL,
	target_cell_id text,
	grace      interval NOT NULL DEFAULT '0',
	created_at timestamptz NOT NULL DEFAULT now(),
	entered_at timestamptz NOT NULL DEFAULT now(),
	ready_at   timestamptz NOT NULL DEFAULT now(),
	tries      integer NOT NULL DEFAULT 0,
	-- Why the last try left the move queued.
	cause      text,
	PRIMARY KEY (user_id, host_id)
);
-- Not partial on the state, for the same reason: a backlog arrives faster than
-- statistics, and statements that look up one host also name a state.
CREATE INDEX relay_moves_ready ON relay_moves (queue, source_cell_id COLLATE "C", ready_at);
CREATE INDEX relay_moves_open_rehomes ON relay_moves (kind) WHERE kind = 'rehome' AND state <> 'queued';

CREATE TABLE relay_move_history (
	move_id uuid PRIMARY KEY,
	user_id text COLLATE "C" NOT NULL,
	host_id text COLLATE "C" NOT NULL,
	kind    text NOT NULL,
	state   text NOT NULL CHECK (state IN ('completed', 'aborted')),
	cause   text,
	source_cell_id text NOT NULL,
	target_cell_id text,
	created_at timestamptz NOT NULL,
	ended_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX relay_move_history_by_age ON relay_move_history (ended_at);
CREATE INDEX relay_move_history_by_host ON relay_move_history (user_id, host_id, ended_at);

-- A function keeps its plans, and planning costs more than running these
-- statements. A plan kept from when a table was small would read it whole once a
-- wave of hosts has filled it, so the functions rule that plan out.

-- relay_end_move turns a host's move into history. The caller holds the host's row.
CREATE FUNCTION relay_end_move(the_user text, the_host text, end_state text, end_cause text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
	WITH ended AS (
		DELETE FROM relay_moves WHERE user_id = the_user AND host_id = the_host RETURNING *
	)
	INSERT INTO relay_move_history
		(move_id, user_id, host_id, kind, state, cause, source_cell_id, target_cell_id, created_at)
	SELECT move_id, user_id, host_id, kind, end_state, end_cause, source_cell_id, target_cell_id, created_at
	FROM ended;
END $$;

-- relay_queue_rehome queues the move that a seated host's decision asks for,
-- unless it has another. The decision's age is judged at dispatch. The caller
-- holds the host's row.
CREATE FUNCTION relay_queue_rehome(the_user text, the_host text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
	INSERT INTO relay_moves (user_id, host_id, kind, source_cell_id, source_epoch)
	SELECT user_id, host_id, 'rehome', cell_id, epoch
	FROM relay_assignments JOIN relay_seats USING (user_id, host_id, cell_id)
	WHERE user_id = the_user AND host_id = the_host AND wanted_region IS NOT NULL
	ON CONFLICT DO NOTHING;
END $$;

-- relay_locate returns a host's assignment and the state of its seat, or no row.
CREATE FUNCTION relay_locate(the_user text, the_host text)
RETURNS TABLE (cell text, current_epoch bigint, seated boolean, connected boolean, since_seated interval)
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
	RETURN QUERY
	SELECT a.cell_id, a.epoch, s.cell_id IS NOT NULL, s.claim IS NOT NULL, now() - a.seated_at
	FROM relay_assignments a LEFT JOIN relay_seats s USING (user_id, host_id, cell_id)
	WHERE a.user_id = the_user AND a.host_id = the_host;
END $$;

-- relay_add_host gives a host its first assignment, unless it has one, and says
-- whether it did.
CREATE FUNCTION relay_add_host(the_user text, the_host text, the_cell text, the_reason text, wanted text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO relay_assignments (user_id, host_id, cell_id, epoch, reason, wanted_region, wanted_at)
	VALUES (the_user, the_host, the_cell, 1, the_reason, wanted, now())
	ON CONFLICT DO NOTHING;
	RETURN FOUND;
END $$;

-- relay_grant_seat gives a host a pending seat, and returns how many seats that
-- adds: none if the host has returned before its old one was freed. The caller
-- holds the host's row, and raises the cell's reserved count.
CREATE FUNCTION relay_grant_seat(the_user text, the_host text, the_cell text, life interval) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
	INSERT INTO relay_seats (user_id, host_id, cell_id, lapses_at) VALUES (the_user, the_host, the_cell, now() + life)
	ON CONFLICT DO NOTHING;
	IF FOUND THEN
		RETURN 1;
	END IF;
	UPDATE relay_seats SET lapses_at = now() + life, incarnation = NULL, claim = NULL
	WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell;
	RETURN 0;
END $$;

-- relay_claim_seat marks a host's seat connected and carries its move on. It
-- returns 'claimed', 'not-assigned', 'replaced' or 'no-seat'. The caller holds
-- the host's row, and rolls back on any but the first.
CREATE FUNCTION relay_claim_seat(the_user text, the_host text, the_cell text, the_epoch bigint,
	the_incarnation uuid, the_claim bigint, the_generation bigint, can_rehome boolean) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
	wanted text;
	move relay_moves;
BEGIN
	SELECT wanted_region INTO wanted FROM relay_assignments
	WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell AND epoch = the_epoch
		AND (released_by = the_incarnation AND released_claim >= the_claim) IS NOT TRUE;
	IF NOT FOUND THEN
		RETURN 'not-assigned';
	END IF;
	PERFORM FROM relay_cell_heartbeats WHERE cell_id = the_cell AND incarnation = the_incarnation;
	IF NOT FOUND THEN
		RETURN 'replaced';
	END IF;

	-- A claim that arrives after a later one changes nothing.
	UPDATE relay_seats SET lapses_at = NULL, incarnation = the_incarnation, claim = the_claim,
		generation = the_generation, rehomable = can_rehome, claimed_at = now()
	WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell
		AND (incarnation = the_incarnation AND claim > the_claim) IS NOT TRUE;
	IF NOT FOUND THEN
		PERFORM FROM relay_seats WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell;
		IF NOT FOUND THEN
			RETURN 'no-seat';
		END IF;
	END IF;

	SELECT * INTO move FROM relay_moves WHERE user_id = the_user AND host_id = the_host;
	IF move.state <> 'queued' THEN
		PERFORM FROM relay_seats WHERE user_id = the_user AND host_id = the_host AND cell_id = move.source_cell_id;
		IF NOT FOUND THEN
			PERFORM relay_end_move(the_user, the_host, 'completed', NULL);
		ELSIF move.state = 'registering' THEN
			UPDATE relay_moves SET state = 'registered', entered_at = now() WHERE user_id = the_user AND host_id = the_host;
		END IF;
	END IF;
	-- A decision outlives the seat, so a host that left and came back still moves.
	IF wanted IS NOT NULL THEN
		PERFORM relay_queue_rehome(the_user, the_host);
	END IF;
	RETURN 'claimed';
END $$;

-- Batches go a host at a time. As one join they are planned on statistics that
-- a wave of hosts has outrun, and can then read a whole table for each host.

-- relay_free_seat frees a host's seat if the cell is dead, the seat has lapsed,
-- or its claim is at most the given one. It returns 'freed', 'kept' or, if the
-- host is locked, 'busy'. The caller lowers the cell's reserved count.
CREATE FUNCTION relay_free_seat(the_user text, the_host text, the_cell text,
	the_incarnation uuid, the_claim bigint, cell_dead boolean) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
	move relay_moves;
BEGIN
	PERFORM FROM relay_assignments WHERE user_id = the_user AND host_id = the_host FOR UPDATE SKIP LOCKED;
	IF NOT FOUND THEN
		PERFORM FROM relay_assignments WHERE user_id = the_user AND host_id = the_host;
		RETURN CASE WHEN FOUND THEN 'busy' ELSE 'kept' END;
	END IF;

	-- Only the running incarnation of the host's own cell can have a claim on its way.
	UPDATE relay_assignments SET released_by = the_incarnation, released_claim = the_claim
	WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell
		AND the_incarnation = (SELECT incarnation FROM relay_cell_heartbeats WHERE cell_id = the_cell)
		AND (released_by = the_incarnation AND released_claim >= the_claim) IS NOT TRUE;

	DELETE FROM relay_seats WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell
		AND (cell_dead OR incarnation = the_incarnation AND claim <= the_claim OR lapses_at <= now());
	IF NOT FOUND THEN
		RETURN 'kept';
	END IF;
	UPDATE relay_assignments SET seated_at = now() WHERE user_id = the_user AND host_id = the_host;

	SELECT * INTO move FROM relay_moves WHERE user_id = the_user AND host_id = the_host;
	IF move.source_cell_id = the_cell AND move.state = 'queued' THEN
		PERFORM relay_end_move(the_user, the_host, 'aborted', 'host-left');
	ELSIF move.source_cell_id = the_cell AND move.state = 'registered' THEN
		PERFORM relay_end_move(the_user, the_host, 'completed', NULL);
		-- A rehome could not be queued while that move stood.
		PERFORM relay_queue_rehome(the_user, the_host);
	ELSIF move.target_cell_id = the_cell AND move.state <> 'queued' AND cell_dead THEN
		PERFORM relay_end_move(the_user, the_host, 'aborted', 'target-dead');
	ELSIF move.target_cell_id = the_cell AND move.state = 'registering' THEN
		PERFORM relay_end_move(the_user, the_host, 'aborted', 'target-seat-lapsed');
	END IF;
	RETURN 'freed';
END $$;

-- relay_queue_drain queues a host's move off a draining cell, in place of a
-- queued rehome, and says whether it did. A locked host is left for later.
CREATE FUNCTION relay_queue_drain(the_user text, the_host text, the_cell text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
	drain relay_cell_admission;
	the_epoch bigint;
BEGIN
	SELECT * INTO drain FROM relay_cell_admission WHERE cell_id = the_cell;
	SELECT epoch INTO the_epoch FROM relay_assignments
	WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell FOR UPDATE SKIP LOCKED;
	IF NOT FOUND OR drain.drain_started_at IS NULL
		OR NOT EXISTS (SELECT FROM relay_seats WHERE user_id = the_user AND host_id = the_host AND cell_id = the_cell) THEN
		RETURN false;
	END IF;
	PERFORM relay_end_move(user_id, host_id, 'aborted', 'replaced') FROM relay_moves
	WHERE user_id = the_user AND host_id = the_host AND kind = 'rehome' AND state = 'queued';
	INSERT INTO relay_moves (user_id, host_id, kind, source_cell_id, source_epoch, grace, ready_at)
	VALUES (the_user, the_host, 'drain', the_cell, the_epoch, drain.drain_grace,
		drain.drain_started_at + random() * drain.drain_pace)
	ON CONFLICT DO NOTHING;
	RETURN FOUND;
END $$;

-- Each host's latest measurement window and its first report.
CREATE TABLE relay_region_windows (
	user_id    text COLLATE "C" NOT NULL,
	host_id    text COLLATE "C" NOT NULL,
	generation bigint NOT NULL,
	epoch      bigint NOT NULL,
	region     text NOT NULL,
	expires_at timestamptz NOT NULL,
	reported_at timestamptz,
	PRIMARY KEY (user_id, host_id)
);

CREATE TABLE relay_rehome_control (
	singleton       boolean PRIMARY KEY DEFAULT true CHECK (singleton),
	generation      bigint NOT NULL DEFAULT 1,
	enabled         boolean NOT NULL DEFAULT false,
	cohort_percent  integer NOT NULL DEFAULT 100 CHECK (cohort_percent BETWEEN 0 AND 100),
	not_before      timestamptz NOT NULL DEFAULT 'epoch',
	rate_per_minute integer NOT NULL DEFAULT 60 CHECK (rate_per_minute BETWEEN 1 AND 60000),
	max_open        integer NOT NULL DEFAULT 8 CHECK (max_open > 0),
	preference_max_age interval NOT NULL DEFAULT '24 hours',
	host_cooldown      interval NOT NULL DEFAULT '168 hours'
);
INSERT INTO relay_rehome_control DEFAULT VALUES;

CREATE TABLE relay_rehome_worker (
	singleton        boolean PRIMARY KEY DEFAULT true CHECK (singleton),
	next_dispatch_at timestamptz NOT NULL DEFAULT 'epoch',
	paused_until     timestamptz NOT NULL DEFAULT 'epoch',
	failures         integer NOT NULL DEFAULT 0
);
INSERT INTO relay_rehome_worker DEFAULT VALUES;

-- Committed rehomes. The id is a hash of the request's fields, so finding the
-- id is finding the same fields.
CREATE TABLE relay_rehome_attempts (
	attempt_id   uuid PRIMARY KEY,
	move_id      uuid NOT NULL,
	committed_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX relay_rehome_attempts_by_age ON relay_rehome_attempts (committed_at);

-- Leases that let one process at a time run each sweep.
CREATE TABLE relay_sweep_leases (
	name       text PRIMARY KEY,
	holder     uuid NOT NULL,
	expires_at timestamptz NOT NULL
) WITH (fillfactor = 20);
