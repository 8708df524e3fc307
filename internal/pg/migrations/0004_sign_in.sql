-- People, their sessions and their access keys. Every secret is stored as a hash.
--
-- Whatever changes rows that hang from a user locks the user's row first, so a
-- removal and a sign-in have an order and cannot deadlock.

CREATE TABLE relay_users (
    user_id      text PRIMARY KEY DEFAULT gen_random_uuid(),
    email        text COLLATE "C" NOT NULL UNIQUE,
    -- The provider's issuer and subject, from the first sign-in through it.
    oidc_account text UNIQUE,
    created_at   timestamptz NOT NULL DEFAULT now(),
    seen_at      timestamptz
);

-- Keeps a removed person from returning through the allow-list, under the same
-- address or a new one.
CREATE TABLE relay_removed_users (
    email        text COLLATE "C" PRIMARY KEY,
    oidc_account text,
    removed_at   timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX relay_removed_users_account ON relay_removed_users (oidc_account);

CREATE TABLE relay_sign_in_codes (
    user_id    text PRIMARY KEY REFERENCES relay_users ON DELETE CASCADE,
    code_hash  text NOT NULL UNIQUE,
    expires_at timestamptz NOT NULL
);
CREATE INDEX relay_sign_in_codes_expiry ON relay_sign_in_codes (expires_at);

-- A grant is the authorization code that a browser carries to the desktop.
CREATE TABLE relay_sign_in_grants (
    grant_hash   text PRIMARY KEY,
    user_id      text NOT NULL REFERENCES relay_users ON DELETE CASCADE,
    -- Covers the PKCE challenge, redirect URI, nonce and state.
    binding_hash text NOT NULL,
    -- The one-time code to spend along with the grant. NULL after OIDC.
    code_hash    text,
    expires_at   timestamptz NOT NULL
);
CREATE INDEX relay_sign_in_grants_user ON relay_sign_in_grants (user_id);
CREATE INDEX relay_sign_in_grants_expiry ON relay_sign_in_grants (expires_at);

-- A token bucket per client address, full again at expires_at.
CREATE TABLE relay_sign_in_guesses (
    address    text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);
CREATE INDEX relay_sign_in_guesses_expiry ON relay_sign_in_guesses (expires_at);

CREATE TABLE relay_sign_in_sessions (
    refresh_hash text PRIMARY KEY,
    user_id      text NOT NULL REFERENCES relay_users ON DELETE CASCADE,
    by_oidc      boolean NOT NULL,
    expires_at   timestamptz NOT NULL
);
CREATE INDEX relay_sign_in_sessions_user ON relay_sign_in_sessions (user_id);
CREATE INDEX relay_sign_in_sessions_expiry ON relay_sign_in_sessions (expires_at);

CREATE TABLE relay_access_tokens (
    access_hash  text PRIMARY KEY,
    refresh_hash text NOT NULL REFERENCES relay_sign_in_sessions ON DELETE CASCADE,
    expires_at   timestamptz NOT NULL
);
CREATE INDEX relay_access_tokens_session ON relay_access_tokens (refresh_hash);
CREATE INDEX relay_access_tokens_expiry ON relay_access_tokens (expires_at);

CREATE TABLE relay_access_keys (
    key_id     text COLLATE "C" PRIMARY KEY,
    user_id    text NOT NULL REFERENCES relay_users ON DELETE CASCADE,
    -- The user id under which the key's hosts are known to the fleet.
    subject    text NOT NULL,
    key_hash   text NOT NULL UNIQUE,
    label      text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    used_at    timestamptz
);
CREATE INDEX relay_access_keys_user ON relay_access_keys (user_id);

-- Orders the changes to who holds an address, which may have no row to lock.
CREATE FUNCTION relay_lock_email(p_email text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtextextended('user with email ' || p_email, 0))
$$;

-- The caller holds the user's row. Only the newest few grants are kept.
CREATE FUNCTION relay_add_grant(p_user text, p_grant text, p_binding text, p_code text, life interval)
RETURNS void LANGUAGE sql AS $$
    DELETE FROM relay_sign_in_grants WHERE grant_hash IN (
        SELECT grant_hash FROM relay_sign_in_grants WHERE user_id = p_user ORDER BY expires_at DESC OFFSET 7);
    INSERT INTO relay_sign_in_grants VALUES (p_grant, p_user, p_binding, p_code, now() + life);
$$;

-- Refusals are returned and not raised, since a wrong guess has to be recorded.
-- The code is spent with the grant, so a desktop that has stopped listening
-- does not cost the user their code.
CREATE FUNCTION relay_grant_by_code(p_code text, p_address text, p_grant text, p_binding text,
                                    life interval, guess_every interval, guesses integer)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    full_at timestamptz;
    holder text;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('guesses from ' || p_address, 0));
    full_at := greatest(now(), (SELECT expires_at FROM relay_sign_in_guesses WHERE address = p_address));
    IF full_at > clock_timestamp() + guess_every * (guesses - 1) THEN
        RETURN 'too_many_guesses';
    END IF;
    SELECT user_id INTO holder FROM relay_users JOIN relay_sign_in_codes USING (user_id)
    WHERE code_hash = p_code AND expires_at > now() FOR UPDATE OF relay_users;
    IF NOT FOUND THEN
        INSERT INTO relay_sign_in_guesses VALUES (p_address, full_at + guess_every)
        ON CONFLICT (address) DO UPDATE SET expires_at = excluded.expires_at;
        RETURN 'wrong_code';
    END IF;
    PERFORM relay_add_grant(holder, p_grant, p_binding, p_code, life);
    RETURN '';
END $$;

-- The caller has checked that the address is verified and allowed.
CREATE FUNCTION relay_grant_by_oidc(p_email text, p_account text, p_grant text, p_binding text, life interval)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    holder text;
BEGIN
    PERFORM relay_lock_email(p_email);
    -- After this lock, a removal under the account's former address is visible.
    SELECT user_id INTO holder FROM relay_users WHERE oidc_account = p_account FOR UPDATE;
    PERFORM relay_require(NOT EXISTS (
        SELECT FROM relay_removed_users WHERE email = p_email OR oidc_account = p_account), 'user_removed');
    IF holder IS NULL THEN
        -- An address that the provider has handed to someone else must not
        -- bring them its former holder's hosts.
        INSERT INTO relay_users AS known (email, oidc_account) VALUES (p_email, p_account)
        ON CONFLICT (email) DO UPDATE SET oidc_account = p_account WHERE known.oidc_account IS NULL
        RETURNING user_id INTO holder;
    ELSE
        UPDATE relay_users SET email = p_email
        WHERE user_id = holder AND NOT EXISTS (SELECT FROM relay_users WHERE email = p_email AND user_id <> holder)
        RETURNING user_id INTO holder;
    END IF;
    PERFORM relay_require(holder IS NOT NULL, 'email_taken');
    PERFORM relay_add_grant(holder, p_grant, p_binding, NULL, life);
END $$;

-- Spends a grant, whether or not its binding matches, and opens a session if it does.
CREATE FUNCTION relay_open_session(p_grant text, p_binding text, p_refresh text, life interval, per_user integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    spent relay_sign_in_grants;
BEGIN
    PERFORM FROM relay_users JOIN relay_sign_in_grants USING (user_id)
    WHERE grant_hash = p_grant FOR UPDATE OF relay_users;
    DELETE FROM relay_sign_in_grants WHERE grant_hash = p_grant RETURNING * INTO spent;
    IF NOT FOUND OR spent.binding_hash <> p_binding OR spent.expires_at <= now() THEN
        RETURN;
    END IF;
    IF spent.code_hash IS NOT NULL THEN
        DELETE FROM relay_sign_in_codes WHERE code_hash = spent.code_hash;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    DELETE FROM relay_sign_in_sessions WHERE refresh_hash IN (
        SELECT refresh_hash FROM relay_sign_in_sessions WHERE user_id = spent.user_id
        ORDER BY expires_at DESC OFFSET per_user - 1);
    INSERT INTO relay_sign_in_sessions VALUES (p_refresh, spent.user_id, spent.code_hash IS NULL, now() + life);
END $$;

-- Extends a session and adds an access token to it. No row means no such session.
CREATE FUNCTION relay_renew_session(p_refresh text, p_access text, session_life interval,
                                    access_life interval, per_session integer)
RETURNS TABLE (holder text, holder_email text, through_oidc boolean) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE relay_users SET seen_at = now()
    WHERE user_id = (SELECT user_id FROM relay_sign_in_sessions WHERE refresh_hash = p_refresh AND expires_at > now())
    RETURNING user_id, email INTO holder, holder_email;
    UPDATE relay_sign_in_sessions SET expires_at = now() + session_life
    WHERE refresh_hash = p_refresh AND user_id = holder RETURNING by_oidc INTO through_oidc;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    DELETE FROM relay_access_tokens WHERE access_hash IN (
        SELECT access_hash FROM relay_access_tokens WHERE refresh_hash = p_refresh
        ORDER BY expires_at DESC OFFSET per_session - 1);
    INSERT INTO relay_access_tokens VALUES (p_access, p_refresh, now() + access_life);
    RETURN NEXT;
END $$;

CREATE FUNCTION relay_remove_user(p_email text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone relay_users;
BEGIN
    PERFORM relay_lock_email(p_email);
    SELECT * INTO gone FROM relay_users WHERE email = p_email FOR UPDATE;
    PERFORM relay_require(FOUND, 'user_not_found');
    PERFORM relay_remove_user_credentials(subject) FROM relay_access_keys WHERE user_id = gone.user_id;
    PERFORM relay_remove_user_credentials(gone.user_id);
    DELETE FROM relay_users WHERE user_id = gone.user_id;
    INSERT INTO relay_removed_users (email, oidc_account) VALUES (p_email, gone.oidc_account);
END $$;
