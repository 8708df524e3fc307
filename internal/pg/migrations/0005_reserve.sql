-- Reserving a seat is the dearest part of a placement, and most of that is
-- planning. A function keeps its plans.

-- relay_admits says whether a cell takes the seats that the flight has added.
-- The last kept of its connections are for rebinds.
CREATE FUNCTION relay_admits(cell relay_cells, admission relay_cell_admission, admitted text[], kept integer)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN cell.enabled AND admission.state = ANY (admitted) AND admission.drain_started_at IS NULL
		AND cell.reserved + current_setting('relay.seats')::integer <= cell.capacity
		AND cell.reserved < (SELECT b.hard_cap - greatest(b.connections - b.controls, 0) - kept
			FROM relay_cell_heartbeats b WHERE b.cell_id = cell.cell_id);
END $$;

-- relay_reserve reserves those seats, and may wait for the cell's rows. It returns
-- the time at which it had them, or rolls everything back with the refusal.
CREATE FUNCTION relay_reserve(the_cell text, admitted text[], kept integer, refusal text) RETURNS timestamptz
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
	locked_at timestamptz;
BEGIN
	PERFORM FROM relay_cells c JOIN relay_cell_admission a USING (cell_id)
	WHERE c.cell_id = the_cell AND relay_admits(c, a, admitted, kept) FOR UPDATE OF c, a;
	IF FOUND THEN
		locked_at := clock_timestamp();
		UPDATE relay_cells SET reserved = reserved + current_setting('relay.seats')::integer WHERE cell_id = the_cell;
	END IF;
	RETURN relay_held(locked_at, refusal);
END $$;
