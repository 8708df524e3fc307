package wire

import (
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// expand fills in the long scalars of a sample.
var expand = strings.NewReplacer(
	"TOKEN", `"o1lQXTqNtifm4xtATczOFc1wuSJCTnQcD_ODY6MljFI"`,
	"KEY", `"vaQCslGh2CZrLodyy18br/Aeyu1XU/HG0GNwa32RiWs="`,
	"NONCE", `"n6PIqqNio61q0Ff3Udc+1i1hItSeqhNr"`,
	"HOST", `"P0jfZojup23bPfBt"`,
).Replace

// The samples have their keys in the order of the structs.
var relaySamples = []string{
	`{"type":"host-challenge","challengeId":"c","relayEphemeralPublicKeyB64":KEY,"nonceB64":NONCE,"ciphertextB64":"AA==","expiresAt":5}`,
	`{"type":"host-hello-ack","v":1,"generation":1,"controlResumeSecret":TOKEN,"leaseExpiresAt":5,"activeConnIds":[],"pendingConns":[]}`,
	`{"type":"host-hello-ack","v":1,"generation":2,"controlResumeSecret":TOKEN,"leaseExpiresAt":5,"activeConnIds":["a"],"pendingConns":[{"connId":"b","connTicket":TOKEN,"kind":"invite","relayDeviceId":"d"}]}`,
	`{"type":"ping","t":0}`,
	`{"type":"conn-open","connId":"c","connTicket":TOKEN,"kind":"resume","relayDeviceId":"d","attachDeadlineMs":10000}`,
	`{"type":"drain","graceMs":0,"recovery":"resolve-director"}`,
	`{"type":"invite-created","reqId":"r","inviteToken":TOKEN,"expiresAt":5,"maxAttempts":5}`,
	`{"type":"device-credential-installed","v":1,"reqId":"r","authorizationMode":"relay-basis","currentVersion":2,"resumeExpiresAt":5,"graceExpiresAt":4}`,
	`{"type":"device-credential-install-status-result","v":1,"reqId":"r","state":"not-found"}`,
	`{"type":"device-credential-install-status-result","v":1,"reqId":"r","state":"committed","result":{"v":1,"reqId":"r","authorizationMode":"authenticated-direct","currentVersion":1,"resumeExpiresAt":5}}`,
	`{"type":"device-resume-confirmed","v":1,"reqId":"r","currentVersion":1,"acceptedAs":"grace","renewed":false,"resumeExpiresAt":5}`,
	`{"type":"device-revoked","reqId":"r"}`,
	`{"type":"control-error","reqId":"r","code":"reject-revoked"}`,
	`{"type":"relay-hello","ok":false,"code":4404}`,
	`{"type":"relay-hello","ok":true,"credentialKind":"invite","leaseExpiresAt":5}`,
	`{"type":"relay-hello","ok":true,"credentialKind":"resume","leaseExpiresAt":5,"acceptedCredentialVersion":1,"acceptedAs":"current","resumeExpiresAt":5,"graceExpiresAt":4}`,
	`{"type":"relay-moved","v":1,"cellUrl":"https://c1.example.com","assignmentEpoch":9007199254740991}`,
}

var hostSamples = []string{
	`{"type":"host-hello","v":1,"relayHostId":HOST,"assignmentEpoch":1,"hostPublicKeyB64":KEY,"appVersion":"1"}`,
	`{"type":"host-hello","v":1,"relayHostId":HOST,"assignmentEpoch":1,"hostPublicKeyB64":KEY,"appVersion":"1","previousGeneration":1,"controlResumeSecret":TOKEN}`,
	`{"type":"host-challenge-ack","challengeId":"c","proofB64":KEY}`,
	`{"type":"pong","t":5}`,
	`{"type":"auth-refresh","relayJwt":"a.b.c"}`,
	`{"type":"invite-create","reqId":"r","relayDeviceId":"d"}`,
	`{"type":"device-credential-install","v":1,"reqId":"r","relayDeviceId":"d","newResumeTokenHash":TOKEN,"authorization":{"mode":"relay-basis","basisConnId":"c"}}`,
	`{"type":"device-credential-install","v":1,"reqId":"r","relayDeviceId":"d","newResumeTokenHash":TOKEN,"expectedCurrentHash":TOKEN,"authorization":{"mode":"authenticated-direct","directAuthId":"x"}}`,
	`{"type":"device-credential-install-status","v":1,"reqId":"r","relayDeviceId":"d"}`,
	`{"type":"device-resume-confirm","v":1,"reqId":"r","basisConnId":"c"}`,
	`{"type":"device-revoke","reqId":"r","relayDeviceId":"d"}`,
}

var optionalKeys = []string{"graceExpiresAt", "expectedCurrentHash", "regionCorrection", "reconnect", "preferredRegion", "pendingConns.kind", "pendingConns.relayDeviceId"}

// mutation is a sample with one key spoiled, at any depth.
type mutation struct {
	how, path string
	json      []byte
}

func (m mutation) optional() bool {
	return slices.ContainsFunc(optionalKeys, func(key string) bool { return strings.HasSuffix(m.path, "."+key) })
}

func mutations(sample []byte, path string) (all []mutation) {
	var list []json.RawMessage
	if json.Unmarshal(sample, &list) == nil && len(list) == 1 {
		for _, m := range mutations(list[0], path) {
			all = append(all, mutation{m.how, m.path, []byte("[" + string(m.json) + "]")})
		}
	}
	var o object
	if json.Unmarshal(sample, &o) != nil {
		return all
	}
	add := func(how, path, remove, key string, value []byte) {
		changed := maps.Clone(o)
		delete(changed, remove)
		if key != "" {
			changed[key] = value
		}
		data, _ := json.Marshal(changed)
		all = append(all, mutation{how, path, data})
	}
	add("extra", path, "", "surprise", []byte("1"))
	for key, value := range o {
		at := path + "." + key
		add("missing", at, key, "", nil)
		add("miscased", at, key, strings.ToUpper(key), value)
		add("null", at, "", key, []byte("null"))
		if value[0] == '"' {
			add("mistyped", at, "", key, []byte("1"))
			add("NUL", at, "", key, []byte(`"a\u0000b"`))
			add("empty", at, "", key, []byte(`""`))
			add("long", at, "", key, []byte(`"`+strings.Repeat("A", 16388)+`"`))
		} else {
			add("mistyped", at, "", key, []byte(`"1"`))
			add("negative", at, "", key, []byte("-1"))
			add("fractional", at, "", key, []byte("1.5"))
			add("huge", at, "", key, []byte("9007199254740992"))
		}
		for _, m := range mutations(value, at) {
			add(m.how, m.path, "", key, m.json)
		}
	}
	return all
}

func requireStrict(t *testing.T, sample string, parse func([]byte) error) {
	t.Helper()
	for _, m := range mutations([]byte(sample), "") {
		if err, want := parse(m.json), m.how == "missing" && m.optional(); (err == nil) != want {
			t.Errorf("%s %s in %.200s: %v", m.how, m.path, m.json, err)
		}
	}
}

func requireLenient(t *testing.T, sample string, parse func([]byte) error) {
	t.Helper()
	for _, m := range mutations([]byte(sample), "") {
		absent := m.how == "missing" || m.how == "miscased" || m.how == "null"
		if err, want := parse(m.json), m.how == "extra" || absent && m.optional(); (err == nil) != want {
			t.Errorf("%s %s in %.200s: %v", m.how, m.path, m.json, err)
		}
	}
}

func errorOf[T any](parse func([]byte) (T, error)) func([]byte) error {
	return func(data []byte) error {
		_, err := parse(data)
		return err
	}
}

func requireRoundTrip[T Message](t *testing.T, sample string, parse func([]byte) (T, error)) {
	t.Helper()
	m, err := parse([]byte(sample))
	if err != nil {
		t.Fatalf("%s: %v", sample, err)
	}
	if got := string(Encode(m)); got != sample {
		t.Errorf("got  %s\nwant %s", got, sample)
	}
}

func TestClientsParseStrictly(t *testing.T) {
	for _, sample := range relaySamples {
		requireRoundTrip(t, expand(sample), ParseFromRelay)
		requireStrict(t, expand(sample), errorOf(ParseFromRelay))
	}
}

func TestRelayIgnoresUnknownKeysAndValidatesTheRest(t *testing.T) {
	for _, sample := range hostSamples {
		requireRoundTrip(t, expand(sample), ParseFromHost)
		requireLenient(t, expand(sample), errorOf(ParseFromHost))
	}
	auth := expand(`{"type":"relay-auth","v":1,"mode":"connect","credential":TOKEN}`)
	requireRoundTrip(t, auth, Parse[RelayAuth])
	requireLenient(t, auth, errorOf(Parse[RelayAuth]))
	dataAuth := expand(`{"type":"host-data-auth","v":1,"connTicket":TOKEN,"generation":1}`)
	requireRoundTrip(t, dataAuth, Parse[HostDataAuth])
	requireLenient(t, dataAuth, errorOf(Parse[HostDataAuth]))
}

func TestValuesJustOutOfBounds(t *testing.T) {
	for _, sample := range []string{
		`{"type":"relay-moved","v":2,"cellUrl":"https://c1.example.com","assignmentEpoch":1}`,
		`{"type":"relay-moved","v":1,"cellUrl":"https://c1.example.com/","assignmentEpoch":1}`,
		`{"type":"relay-moved","v":1,"cellUrl":"http://c1.example.com","assignmentEpoch":1}`,
		`{"type":"relay-hello","ok":false,"code":1000}`,
		`{"type":"relay-hello","ok":false,"code":4401,"leaseExpiresAt":5}`,
		`{"type":"relay-hello","ok":true,"credentialKind":"invite","leaseExpiresAt":5,"resumeExpiresAt":5}`,
		`{"type":"drain","graceMs":3600001,"recovery":"resolve-director"}`,
		`{"type":"invite-created","reqId":"r","inviteToken":TOKEN,"expiresAt":5,"maxAttempts":17}`,
		`{"type":"device-revoked","v":1,"reqId":"r"}`,
		`{"type":"device-revoked","reqId":"` + strings.Repeat("r", 129) + `"}`,
		`{"type":"device-revoked","reqId":"` + "\xff" + `"}`,
		`{"type":"device-revoked","reqId":"r"} {}`,
		`{"type":"host-challenge","challengeId":"c","relayEphemeralPublicKeyB64":KEY,"nonceB64":KEY,"ciphertextB64":"AA==","expiresAt":5}`,
		`{"type":"host-challenge","challengeId":"c","relayEphemeralPublicKeyB64":KEY,"nonceB64":NONCE,"ciphertextB64":"AB==","expiresAt":5}`,
		`{"type":"host-hello-ack","v":1,"generation":1,"controlResumeSecret":TOKEN,"leaseExpiresAt":5,"activeConnIds":["1","2","3","4","5","6","7","8","9"],"pendingConns":[]}`,
		`{"type":"pong","t":5}`, `null`, `[]`, ``,
	} {
		if m, err := ParseFromRelay([]byte(expand(sample))); err == nil {
			t.Errorf("%s parsed as %+v", sample, m)
		}
	}
}

func TestEncodeFillsInWhatSendersMayOmit(t *testing.T) {
	for want, m := range map[string]Message{
		`"activeConnIds":[],"pendingConns":[]}`:            HostHelloAck{},
		`"graceMs":0,"recovery":"resolve-director"}`:       Drain{GraceMs: -5},
		`"graceMs":3600000,"recovery":"resolve-director"}`: Drain{GraceMs: 1 << 40},
		`"v":1,"mode":"connect","credential":""}`:          RelayAuth{},
	} {
		if got := string(Encode(m)); !strings.HasSuffix(got, want) {
			t.Errorf("got %s, want it to end in %s", got, want)
		}
	}
}

func TestMessageErrorKeepsOnlyAReqIDThatCanBeEchoed(t *testing.T) {
	for _, tc := range []struct {
		sample, reqID string
		unknown       bool
	}{
		{`{"type":"future","reqId":"r"}`, "r", true},
		{`{"type":"future","reqId":7}`, "", true},
		{`{"type":"device-revoke","reqId":"r","relayDeviceId":"secret\u0000"}`, "r", false},
		{`{"type":"device-revoke","reqId":"secret\u0000","relayDeviceId":"d"}`, "", false},
	} {
		_, err := ParseFromHost([]byte(tc.sample))
		bad, ok := errors.AsType[*MessageError](err)
		if !ok || bad.ReqID != tc.reqID || errors.Is(err, ErrUnknownType) != tc.unknown || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %#v", tc.sample, err)
		}
	}
}

// storable reports whether PostgreSQL can take every string in v.
func storable(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.String:
		return v.Len() == 0 || CheckText(v.String(), MaxJWTLength) == nil
	case reflect.Pointer:
		return v.IsNil() || storable(v.Elem())
	case reflect.Map:
		return !slices.ContainsFunc(v.MapKeys(), func(key reflect.Value) bool { return !storable(key) })
	case reflect.Struct:
		for _, field := range v.Fields() {
			if !storable(field) {
				return false
			}
		}
		return true
	default:
		return true
	}
}

func FuzzMessages(f *testing.F) {
	for _, sample := range slices.Concat(hostSamples, relaySamples) {
		f.Add([]byte(expand(sample)))
	}
	f.Add([]byte(expand(`{"type":"relay-auth","v":1,"mode":"connect","credential":TOKEN}`)))
	f.Add([]byte(expand(`{"type":"host-data-auth","v":1,"connTicket":TOKEN,"generation":1}`)))
	parsers := []func([]byte) (Message, error){
		ParseFromHost, ParseFromRelay,
		func(data []byte) (Message, error) { return Parse[RelayAuth](data) },
		func(data []byte) (Message, error) { return Parse[HostDataAuth](data) },
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range parsers {
			m, err := parse(data)
			if err != nil {
				continue
			}
			if again, err := parse(Encode(m)); err != nil || !reflect.DeepEqual(m, again) || !storable(reflect.ValueOf(m)) {
				t.Fatalf("%q parsed as %+v, and its encoding as %+v, %v", data, m, again, err)
			}
		}
	})
}

func FuzzParseOrigin(f *testing.F) {
	for _, seed := range []string{"HTTPS://Example.com:443/", "http://[::1]:80", "https://[::ffff:1.2.3.4]", "https://a:b@c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		if origin, err := ParseOrigin(typed); err == nil && (!ValidOrigin(origin) || origin != strings.ToLower(origin) || strings.Count(origin, "/") != 2) {
			t.Fatalf("ParseOrigin(%q) = %q, which is not canonical", typed, origin)
		}
	})
}
