package main

import (
	"cmp"
	"context"
	"strings"
	"time"
	"unicode"

	"example.com/relay/client"
	"example.com/relay/internal/token"
)

const hostTokenLife = 10 * time.Minute

// hostTokenFlags say how the hosts of a tool sign in.
type hostTokenFlags struct {
	AccessKey      string `placeholder:"KEY" help:"An access key from \"relay users\"."`
	AccessKeyFile  string `type:"path" placeholder:"FILE" help:"File that holds the access key."`
	SigningKeyFile string `type:"path" placeholder:"FILE" help:"PEM key that signs relay JWTs, in place of an access key."`
	SigningKeyID   string `name:"signing-key-id" placeholder:"ID" help:"That key's id (default: its thumbprint)."`
	Issuer         origin `placeholder:"URL" help:"Origin that issues relay JWTs (default: the director's)."`
}

// sources returns the token source for each host. With a signing key the hosts
// belong to userOf; with an access key, to its owner.
func (f hostTokenFlags) sources(t *target, userOf func(hostID string) string) (func(client.HostKey) client.TokenSource, error) {
	issuer := cmp.Or(string(f.Issuer), t.issuer, t.URL)
	accessKey, err := secret("access-key", f.AccessKey, f.AccessKeyFile)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(accessKey, unicode.IsSpace) {
		return nil, usagef("--access-key: must be the key alone, with no other word or line")
	}
	if accessKey != "" {
		return func(key client.HostKey) client.TokenSource {
			return client.AccessKeyTokens(issuer, accessKey, key, t.HTTP)
		}, nil
	}
	keyFile := cmp.Or(f.SigningKeyFile, t.signingKeyFile)
	if keyFile == "" {
		return nil, usagef("--access-key-file, --access-key or --signing-key-file is required: the hosts have to sign in")
	}
	signer, err := token.LoadSigner(keyFile, cmp.Or(f.SigningKeyID, t.signingKeyID))
	if err != nil {
		return nil, usagef("--signing-key-file: %w", err)
	}
	return func(client.HostKey) client.TokenSource {
		return func(_ context.Context, hostID string) (string, error) {
			user := userOf(hostID)
			return signer.Sign(issuer, token.Claims{UserID: user, ProfileID: user, HostID: hostID, ExpiresAt: time.Now().Add(hostTokenLife)})
		}
	}, nil
}
