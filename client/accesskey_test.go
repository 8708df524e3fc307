package client

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

func TestAccessKeyIsTradedForATokenAndGoesNowhereElse(t *testing.T) {
	t.Parallel()
	s, key := newStub(t), NewHostKey()
	publicKey := key.PublicKey()
	wantBody := fmt.Sprintf(`{"relayHostId":%q,"hostPublicKeyB64":%q}`, key.HostID(), base64.StdEncoding.EncodeToString(publicKey[:]))
	trade := func(status int, body string, header ...string) (token string, err error) {
		t.Helper()
		done := make(chan struct{})
		go func() {
			defer close(done)
			token, err = AccessKeyTokens(" "+s.url+"/", "secret\r\n", key, nil)(t.Context(), key.HostID())
		}()
		for answered := false; ; answered = true {
			select {
			case c := <-s.calls:
				if answered || c.path != "/v1/host-token" || c.header.Get("Authorization") != "Bearer secret" || c.body != wantBody {
					t.Fatalf("unexpected request to %s with %v: %s", c.path, c.header, c.body)
				}
				c.reply(status, body, header...)
			case <-done:
				return token, err
			}
		}
	}

	if token, err := trade(http.StatusOK, `{"relayToken":"jwt","expiresAt":1}`); token != "jwt" || err != nil {
		t.Errorf("a good key got %q, %v", token, err)
	}
	if _, err := trade(http.StatusUnauthorized, `{"error":"invalid_token"}`); httpStatus(err) != http.StatusUnauthorized || strings.Contains(err.Error(), "secret") {
		t.Errorf("a refused key got %v", err)
	}
	if _, err := trade(http.StatusOK, `{}`); !errors.Is(err, ErrProtocol) {
		t.Errorf("an answer without a token got %v", err)
	}
	if _, err := trade(http.StatusTemporaryRedirect, "", "Location", s.url+"/elsewhere"); httpStatus(err) != http.StatusTemporaryRedirect {
		t.Errorf("a redirect got %v", err)
	}
}
