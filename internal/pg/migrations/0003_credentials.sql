-- Invites and resume tokens, stored as hashes.
--
-- A token is found by its host id and the first six characters of its hash, and
-- then compared whole by relay_same_hash, so no index search depends on more
-- of a secret than that prefix.
--
-- Expected refusals are returned as text and never raised: raising would cost
-- the connection a ROLLBACK and the server a log line.
--
-- Functions keep their plans, so each rules out the scan that suits a small table.

CREATE TABLE relay_invites (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id        text COLLATE "C" NOT NULL,
    host_id        text COLLATE "C" NOT NULL,
    device_id      text COLLATE "C" NOT NULL,
    token_hash     text COLLATE "C" NOT NULL CHECK (octet_length(token_hash) = 43),
    -- An open invite is reserved until reserved_until, cools down until
    -- available_at and is available after that, so a lapse needs no write.
    state          text NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'consumed', 'invalidated')),
    attempts_left  integer NOT NULL CHECK (attempts_left >= 0),
    reserved_until timestamptz NOT NULL DEFAULT '-infinity',
    available_at   timestamptz NOT NULL DEFAULT '-infinity',
    created_at     timestamptz NOT NULL DEFAULT now(),
    expires_at     timestamptz NOT NULL
);
CREATE INDEX relay_invites_token ON relay_invites (host_id, left(token_hash, 6));
CREATE UNIQUE INDEX relay_invites_open ON relay_invites (user_id, host_id, device_id) WHERE state = 'open';
CREATE INDEX relay_invites_rate ON relay_invites (user_id, created_at);
CREATE INDEX relay_invites_expiry ON relay_invites (expires_at);

CREATE TABLE relay_devices (
    user_id          text COLLATE "C" NOT NULL,
    host_id          text COLLATE "C" NOT NULL,
    device_id        text COLLATE "C" NOT NULL,
    version          bigint NOT NULL,
    current_hash     text COLLATE "C" NOT NULL CHECK (octet_length(current_hash) = 43),
    expires_at       timestamptz NOT NULL,
    -- The grace token's version is always version - 1.
    grace_hash       text COLLATE "C",
    grace_expires_at timestamptz,
    revoked          boolean NOT NULL DEFAULT false,
    PRIMARY KEY (user_id, host_id, device_id),
    CHECK ((grace_hash IS NULL) = (grace_expires_at IS NULL))
);
CREATE INDEX relay_devices_current ON relay_devices (host_id, left(current_hash, 6));
CREATE INDEX relay_devices_grace ON relay_devices (host_id, left(grace_hash, 6)) WHERE grace_hash IS NOT NULL;
CREATE INDEX relay_devices_expiry ON relay_devices (expires_at);

-- Replies are stored because a replay has to match the first one in every value.
CREATE TABLE relay_install_results (
    user_id           text COLLATE "C" NOT NULL,
    host_id           text COLLATE "C" NOT NULL,
    device_id         text COLLATE "C" NOT NULL,
    request_id        text COLLATE "C" NOT NULL,
    mode              text NOT NULL,
    version           bigint NOT NULL,
    resume_expires_at timestamptz NOT NULL,
    grace_expires_at  timestamptz,
    expires_at        timestamptz NOT NULL,
    PRIMARY KEY (user_id, host_id, device_id, request_id)
);
CREATE INDEX relay_install_results_expiry ON relay_install_results (expires_at);

CREATE TABLE relay_confirm_results (
    user_id           text COLLATE "C" NOT NULL,
    host_id           text COLLATE "C" NOT NULL,
    request_id        text COLLATE "C" NOT NULL,
    basis_conn_id     text NOT NULL,
    version           bigint NOT NULL,
    accepted_as       text NOT NULL,
    renewed           boolean NOT NULL,
    resume_expires_at timestamptz NOT NULL,
    grace_expires_at  timestamptz,
    expires_at        timestamptz NOT NULL,
    PRIMARY KEY (user_id, host_id, request_id)
);
CREATE INDEX relay_confirm_results_expiry ON relay_confirm_results (expires_at);

-- Counts the differing bits, so its time does not depend on where they are.
CREATE FUNCTION relay_same_hash(a text, b text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT bit_count(('x' || encode(convert_to(a, 'UTF8'), 'hex'))::bit(344)
                   # ('x' || encode(convert_to(b, 'UTF8'), 'hex'))::bit(344)) = 0
$$;

-- Times go on the wire in whole milliseconds; none may be rounded up.
CREATE FUNCTION relay_unix_ms(at timestamptz) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT coalesce(floor(extract(epoch FROM at) * 1000)::bigint, 0)
$$;

-- Writers take the user's lock, then the host id's. Advisory locks also cover
-- rows that do not exist yet. The second is keyed by host id alone because a
-- hash must stay unambiguous among all users who present that id.
CREATE FUNCTION relay_lock_credentials(p_user text, p_host text, whole_user boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF whole_user THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('credentials of user ' || p_user, 0));
    ELSE
        PERFORM pg_advisory_xact_lock_shared(hashtextextended('credentials of user ' || p_user, 0));
    END IF;
    IF p_host IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('credentials of host ' || p_host, 0));
    END IF;
END $$;

CREATE FUNCTION relay_create_invite(p_user text, p_host text, p_device text, p_hash text,
                                    life interval, attempts integer, per_minute integer,
                                    OUT refusal text, OUT expires_ms bigint)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    refusal := '';
    expires_ms := 0;
    PERFORM relay_lock_credentials(p_user, p_host, per_minute > 0);
    IF per_minute > 0 THEN
        IF (SELECT count(*) FROM relay_invites
            WHERE user_id = p_user AND created_at > now() - interval '1 minute') >= per_minute THEN
            refusal := 'rate_limit_exceeded';
            RETURN;
        END IF;
    END IF;
    UPDATE relay_invites SET state = 'invalidated'
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device AND state = 'open';
    INSERT INTO relay_invites (user_id, host_id, device_id, token_hash, attempts_left, expires_at)
    VALUES (p_user, p_host, p_device, p_hash, attempts, now() + life)
    RETURNING relay_unix_ms(expires_at) INTO expires_ms;
END $$;

-- Why an invite cannot be dialled now, or '' if it can.
CREATE FUNCTION relay_invite_refusal(invite relay_invites) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN invite.state = 'consumed' THEN 'invite_consumed'
        WHEN invite.state = 'invalidated' THEN 'invite_invalidated'
        WHEN invite.expires_at <= now() THEN 'credential_expired'
        WHEN invite.attempts_left = 0 THEN 'invite_used_up'
        WHEN invite.reserved_until > now() THEN 'invite_reserved'
        WHEN invite.available_at > now() THEN 'invite_cooling_down'
        ELSE '' END
$$;

CREATE TYPE relay_credential AS (
    refusal text, kind text, user_id text, device_id text, cell_id text, epoch bigint,
    invite_id bigint, attempts_left integer, lease_ms bigint, lease_expires_ms bigint,
    version bigint, accepted_as text, resume_expires_ms bigint, grace_expires_ms bigint
);

-- Looks a token up as both kinds, with its host's assignment. It locks nothing.
CREATE FUNCTION relay_find_credential(p_host text, p_hash text) RETURNS relay_credential
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    match relay_credential := ROW('credential_unknown', '', '', '', '', 0, 0, 0, 0, 0, 0, '', 0, 0);
    invite relay_invites;
    device record;
BEGIN
    SELECT * INTO invite FROM relay_invites
    WHERE host_id = p_host AND left(token_hash, 6) = left(p_hash, 6) AND relay_same_hash(token_hash, p_hash);
    IF FOUND THEN
        match.refusal := relay_invite_refusal(invite);
        match.kind := 'invite';
        match.user_id := invite.user_id;
        match.device_id := invite.device_id;
        match.invite_id := invite.id;
    ELSE
        -- One user may have installed a hash twice: a usable copy wins.
        SELECT * INTO device FROM (
            SELECT *, 'current' AS accepted_as, version AS token_version, expires_at AS token_expires_at
            FROM relay_devices
            WHERE host_id = p_host AND left(current_hash, 6) = left(p_hash, 6) AND relay_same_hash(current_hash, p_hash)
            UNION ALL
            SELECT *, 'grace', version - 1, grace_expires_at
            FROM relay_devices
            WHERE host_id = p_host AND grace_hash IS NOT NULL
              AND left(grace_hash, 6) = left(p_hash, 6) AND relay_same_hash(grace_hash, p_hash)
        ) tokens
        ORDER BY revoked, token_expires_at <= now(), accepted_as, token_expires_at DESC LIMIT 1;
        IF NOT FOUND THEN
            RETURN match;
        END IF;
        match.refusal := CASE WHEN device.revoked THEN 'credential_revoked'
                              WHEN device.token_expires_at <= now() THEN 'credential_expired' ELSE '' END;
        match.kind := 'resume';
        match.user_id := device.user_id;
        match.device_id := device.device_id;
        match.version := device.token_version;
        match.accepted_as := device.accepted_as;
        match.resume_expires_ms := relay_unix_ms(device.expires_at);
        IF device.grace_expires_at > now() THEN
            match.grace_expires_ms := relay_unix_ms(device.grace_expires_at);
        END IF;
    END IF;
    SELECT coalesce(max(cell_id), ''), coalesce(max(epoch), 0) INTO match.cell_id, match.epoch
    FROM relay_assignments WHERE user_id = match.user_id AND host_id = p_host;
    RETURN match;
END $$;

CREATE FUNCTION relay_accept_credential(p_cell text, p_host text, p_hash text,
                                        invite_lease interval, cooldown interval, resume_lease interval)
RETURNS relay_credential LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    match relay_credential := relay_find_credential(p_host, p_hash);
    invite relay_invites;
    lease_end timestamptz := now() + resume_lease;
BEGIN
    -- A host without an assignment gets one from the director, so a device
    -- with a good token is sent there too.
    IF match.cell_id <> p_cell AND (match.cell_id <> '' OR match.refusal = '') THEN
        match.refusal := 'wrong_cell';
    END IF;
    IF match.refusal <> '' THEN
        RETURN match;
    END IF;
    IF match.kind = 'invite' THEN
        SELECT * INTO invite FROM relay_invites WHERE id = match.invite_id FOR UPDATE;
        match.refusal := CASE WHEN FOUND THEN relay_invite_refusal(invite) ELSE 'credential_unknown' END;
        IF match.refusal <> '' THEN
            RETURN match;
        END IF;
        lease_end := least(now() + invite_lease, invite.expires_at);
        UPDATE relay_invites
        SET attempts_left = attempts_left - 1, reserved_until = lease_end, available_at = lease_end + cooldown
        WHERE id = invite.id RETURNING attempts_left INTO match.attempts_left;
    END IF;
    match.lease_expires_ms := relay_unix_ms(lease_end);
    match.lease_ms := match.lease_expires_ms - relay_unix_ms(now());
    RETURN match;
END $$;

CREATE TYPE relay_installed AS (
    refusal text, mode text, version bigint, resume_expires_ms bigint, grace_expires_ms bigint
);

-- p_refusal is the cell's verdict on the authorization. A replay outranks it.
CREATE FUNCTION relay_install_credential(p_user text, p_host text, p_device text, p_request text,
                                         p_hash text, p_expected text, p_mode text, p_refusal text,
                                         p_invite bigint, p_attempts_left integer,
                                         life interval, grace interval)
RETURNS relay_installed LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    reply relay_installed;
    device relay_devices;
    refusal text := p_refusal;
BEGIN
    PERFORM relay_lock_credentials(p_user, p_host, false);
    SELECT '', mode, version, relay_unix_ms(resume_expires_at), relay_unix_ms(grace_expires_at) INTO reply
    FROM relay_install_results
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device AND request_id = p_request;
    IF FOUND THEN
        RETURN reply;
    END IF;

    IF refusal = '' AND p_mode = 'relay-basis' THEN
        PERFORM FROM relay_invites
        WHERE id = p_invite AND user_id = p_user AND host_id = p_host AND device_id = p_device
          AND state = 'open' AND attempts_left = p_attempts_left AND reserved_until > now()
        FOR UPDATE;
        IF NOT FOUND THEN
            refusal := 'invalid_relay_basis';
        END IF;
    END IF;
    SELECT * INTO device FROM relay_devices
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device;
    IF refusal = '' AND p_expected <> '' AND relay_same_hash(device.current_hash, p_expected) IS NOT TRUE THEN
        refusal := 'current_hash_mismatch';
    END IF;
    -- A device names no user, so a hash shared by two would lead the first
    -- user's device to the second user's host.
    IF refusal = '' AND EXISTS (SELECT FROM relay_find_credential(p_host, p_hash) held
                                WHERE held.kind = 'invite' OR (held.kind = 'resume' AND held.user_id <> p_user)) THEN
        refusal := 'hash_in_use';
    END IF;
    IF refusal <> '' THEN
        RETURN ROW(refusal, ''::text, 0::bigint, 0::bigint, 0::bigint);
    END IF;

    INSERT INTO relay_devices AS old (user_id, host_id, device_id, version, current_hash, expires_at)
    VALUES (p_user, p_host, p_device, 1, p_hash, now() + life)
    ON CONFLICT (user_id, host_id, device_id) DO UPDATE SET
        version = old.version + 1, current_hash = p_hash, expires_at = now() + life, revoked = false,
        grace_hash = CASE WHEN NOT old.revoked THEN old.current_hash END,
        grace_expires_at = CASE WHEN NOT old.revoked THEN now() + grace END
    RETURNING * INTO device;
    UPDATE relay_invites SET state = CASE WHEN p_mode = 'relay-basis' THEN 'consumed' ELSE 'invalidated' END
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device AND state = 'open';
    INSERT INTO relay_install_results
    VALUES (p_user, p_host, p_device, p_request, p_mode, device.version,
            device.expires_at, device.grace_expires_at, device.expires_at);
    RETURN ROW(refusal, p_mode, device.version, relay_unix_ms(device.expires_at), relay_unix_ms(device.grace_expires_at));
END $$;

CREATE TYPE relay_confirmed AS (
    refusal text, version bigint, accepted_as text, renewed boolean,
    resume_expires_ms bigint, grace_expires_ms bigint
);

-- p_version is 0 when the cell found no valid basis. A replay outranks that.
CREATE FUNCTION relay_confirm_credential(p_user text, p_host text, p_request text, p_conn text,
                                         p_device text, p_version bigint, p_accepted_as text,
                                         life interval, keep interval)
RETURNS relay_confirmed LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    result relay_confirm_results;
    device relay_devices;
    refusal text := '';
BEGIN
    PERFORM relay_lock_credentials(p_user, p_host, false);
    SELECT * INTO result FROM relay_confirm_results
    WHERE user_id = p_user AND host_id = p_host AND request_id = p_request;
    IF FOUND THEN
        IF result.basis_conn_id <> p_conn THEN
            refusal := 'confirmation_tuple_mismatch';
        END IF;
    ELSE
        SELECT * INTO device FROM relay_devices
        WHERE user_id = p_user AND host_id = p_host AND device_id = p_device FOR UPDATE;
        refusal := CASE
            WHEN p_version = 0 THEN 'confirmation_not_active'
            WHEN NOT FOUND THEN 'credential_not_found'
            WHEN device.revoked THEN 'reject-revoked'
            WHEN p_version = device.version THEN
                CASE WHEN device.expires_at > now() THEN '' ELSE 'reject-expired' END
            WHEN p_version = device.version - 1 AND device.grace_hash IS NOT NULL THEN
                CASE WHEN device.grace_expires_at > now() THEN '' ELSE 'reject-expired' END
            ELSE 'reject-retired' END;
        IF refusal = '' THEN
            IF p_version = device.version THEN
                UPDATE relay_devices SET expires_at = now() + life
                WHERE user_id = p_user AND host_id = p_host AND device_id = p_device
                RETURNING * INTO device;
            END IF;
            INSERT INTO relay_confirm_results
            VALUES (p_user, p_host, p_request, p_conn, device.version, p_accepted_as, p_version = device.version,
                    device.expires_at, CASE WHEN device.grace_expires_at > now() THEN device.grace_expires_at END,
                    now() + keep)
            RETURNING * INTO result;
        END IF;
    END IF;
    IF refusal <> '' THEN
        RETURN ROW(refusal, 0::bigint, ''::text, false, 0::bigint, 0::bigint);
    END IF;
    RETURN ROW(refusal, result.version, result.accepted_as, result.renewed,
               relay_unix_ms(result.resume_expires_at), relay_unix_ms(result.grace_expires_at));
END $$;

CREATE FUNCTION relay_revoke_device(p_user text, p_host text, p_device text, p_cell text)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    had_invite boolean;
BEGIN
    PERFORM relay_lock_credentials(p_user, p_host, false);
    UPDATE relay_invites SET state = 'invalidated'
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device AND state = 'open';
    had_invite := FOUND;
    UPDATE relay_devices SET revoked = true
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device AND NOT revoked;
    -- A revoke that changes nothing stays out of the feed, which every cell reads.
    IF FOUND OR had_invite THEN
        PERFORM relay_append_event('device-revoked', p_user, p_host, nullif(p_cell, ''),
                                   jsonb_build_object('relayDeviceId', p_device));
    END IF;
END $$;

CREATE FUNCTION relay_remove_user_credentials(p_user text) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM relay_lock_credentials(p_user, NULL, true);
    DELETE FROM relay_invites WHERE user_id = p_user;
    DELETE FROM relay_devices WHERE user_id = p_user;
    DELETE FROM relay_install_results WHERE user_id = p_user;
    DELETE FROM relay_confirm_results WHERE user_id = p_user;
    DELETE FROM relay_device_changes WHERE user_id = p_user;
    PERFORM relay_append_event('user-removed', p_user, NULL, NULL, NULL);
END $$;

-- The latest change to each device, known or not, kept for longer than a network
-- can hold a flight back.
CREATE SEQUENCE relay_device_change_numbers;
CREATE TABLE relay_device_changes (
    user_id    text COLLATE "C" NOT NULL,
    host_id    text COLLATE "C" NOT NULL,
    device_id  text COLLATE "C" NOT NULL,
    number     bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (user_id, host_id, device_id)
);
CREATE INDEX relay_device_changes_expiry ON relay_device_changes (expires_at);

-- Numbers a change to a device. If the device has had a later change than the
-- sender has seen, it rolls the flight back and names that one.
CREATE FUNCTION relay_begin_device_change(p_user text, p_host text, p_device text, seen bigint, whole_user boolean)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    latest bigint;
BEGIN
    PERFORM relay_lock_credentials(p_user, p_host, whole_user);
    SELECT number INTO latest FROM relay_device_changes
    WHERE user_id = p_user AND host_id = p_host AND device_id = p_device;
    PERFORM relay_require(NOT FOUND OR latest <= seen, 'overtaken by change ' || latest);
    INSERT INTO relay_device_changes
    VALUES (p_user, p_host, p_device, nextval('relay_device_change_numbers'), now() + interval '1 hour')
    ON CONFLICT (user_id, host_id, device_id) DO UPDATE SET number = excluded.number, expires_at = excluded.expires_at
    RETURNING number INTO latest;
    RETURN latest;
END $$;
