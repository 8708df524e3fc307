package wire

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func unmarshal[T any](data []byte) (value T, err error) {
	err = json.Unmarshal(data, &value)
	return value, err
}

func requireBodyRoundTrip[T any](t *testing.T, sample string, parse func([]byte) (T, error)) {
	t.Helper()
	body, err := parse([]byte(sample))
	if encoded, _ := json.Marshal(body); err != nil || string(encoded) != sample {
		t.Errorf("%s came back as %s, %v", sample, encoded, err)
	}
}

func reportWith(measurements string) string {
	return expand(`{"v":1,"relayHostId":HOST,"regionCorrection":{"v":1,"action":"report","generation":1,"assignmentEpoch":1,"policyVersion":1,"outcome":"conclusive","measurements":` + measurements + `}}`)
}

var assignSamples = []string{
	`{"v":1,"relayHostId":HOST}`,
	`{"v":1,"relayHostId":HOST,"reconnect":true,"preferredRegion":"asia-east2","regionCorrection":{"v":1,"action":"issue-window"}}`,
	`{"v":1,"relayHostId":HOST,"regionCorrection":{"v":1,"action":"report","generation":1,"assignmentEpoch":1,"policyVersion":1,"outcome":"inconclusive","reason":"timeout"}}`,
}

func TestRequestsAreValidatedByUnmarshal(t *testing.T) {
	for _, sample := range assignSamples {
		requireBodyRoundTrip(t, expand(sample), unmarshal[AssignRequest])
		requireLenient(t, expand(sample), errorOf(unmarshal[AssignRequest]))
	}
	resolve := expand(`{"v":1,"relayHostId":HOST,"resumeToken":TOKEN}`)
	requireBodyRoundTrip(t, resolve, unmarshal[ResolveRequest])
	requireLenient(t, resolve, errorOf(unmarshal[ResolveRequest]))
}

func TestMeasurements(t *testing.T) {
	requireBodyRoundTrip(t, reportWith(`{"asia-east2":0.25,"eu":0,"us-central1":120000}`), unmarshal[AssignRequest])
	var many []string
	for i := range MaxMeasuredRegions + 1 {
		many = append(many, fmt.Sprintf(`"r%d":1`, i))
	}
	for _, bad := range []string{`{}`, `[]`, `null`, `{"a":-1}`, `{"a":120000.5}`, `{"a":"1"}`, `{"a":null}`, `{"":1}`, `{"a\u0000":1}`, "{" + strings.Join(many, ",") + "}"} {
		if _, err := unmarshal[AssignRequest]([]byte(reportWith(bad))); err == nil {
			t.Errorf("accepted %.60s", bad)
		}
	}
}

func TestResponsesParseStrictly(t *testing.T) {
	for _, correction := range []string{
		``,
		`,"regionCorrection":{"v":1,"reportStatus":"basis-changed"}`,
		`,"regionCorrection":{"v":1,"window":{"generation":1,"expiresAt":5,"assignmentEpoch":1,"incumbentRegion":"eu","policyVersion":1}}`,
	} {
		sample := `{"v":1,"cellUrl":"https://c1.example.com","assignmentEpoch":1,"lease":"l"` + correction + `}`
		requireBodyRoundTrip(t, sample, ParseResponse[AssignResponse])
		requireStrict(t, sample, errorOf(ParseResponse[AssignResponse]))
	}
	resolved := `{"v":1,"cellUrl":"http://127.0.0.1:9","assignmentEpoch":1,"leaseExpiresAt":5}`
	requireBodyRoundTrip(t, resolved, ParseResponse[ResolveResponse])
	requireStrict(t, resolved, errorOf(ParseResponse[ResolveResponse]))
	regions := `{"v":1,"regions":[{"region":"eu","probeOrigins":["https://c1.example.com"]}]}`
	requireBodyRoundTrip(t, regions, ParseResponse[RegionsResponse])
	requireStrict(t, regions, errorOf(ParseResponse[RegionsResponse]))
	if empty, _ := json.Marshal(RegionsResponse{}); string(empty) != `{"v":1,"regions":[]}` {
		t.Errorf("empty catalog = %s", empty)
	}
	for _, bad := range []string{
		`{"region":"a","probeOrigins":[]}`,
		`{"region":"a","probeOrigins":["https://a","https://b","https://c"]}`,
		`{"region":"a","probeOrigins":["https://a"]},{"region":"a","probeOrigins":["https://b"]}`,
		`{"region":"a","probeOrigins":["https://a"]},{"region":"b","probeOrigins":["https://a"]}`,
	} {
		if _, err := ParseResponse[RegionsResponse]([]byte(`{"v":1,"regions":[` + bad + `]}`)); err == nil {
			t.Errorf("accepted %s", bad)
		}
	}
}

func FuzzDirectorBodies(f *testing.F) {
	for _, sample := range assignSamples {
		f.Add([]byte(expand(sample)))
	}
	f.Add([]byte(reportWith(`{"a":1.5,"b":2}`)))
	f.Add([]byte(expand(`{"v":1,"relayHostId":HOST,"resumeToken":TOKEN}`)))
	f.Add([]byte(`{"v":1,"cellUrl":"https://a","assignmentEpoch":1,"lease":"l","regionCorrection":{"v":1,"reportStatus":"stale"}}`))
	f.Add([]byte(`{"v":1,"regions":[{"region":"eu","probeOrigins":["https://a"]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		requireStable(t, data, unmarshal[AssignRequest])
		requireStable(t, data, unmarshal[ResolveRequest])
		requireStable(t, data, ParseResponse[AssignResponse])
		requireStable(t, data, ParseResponse[ResolveResponse])
		requireStable(t, data, ParseResponse[RegionsResponse])
	})
}

func requireStable[T any](t *testing.T, data []byte, parse func([]byte) (T, error)) {
	body, err := parse(data)
	if err != nil {
		return
	}
	encoded, _ := json.Marshal(body)
	if _, err := parse(encoded); err != nil || !storable(reflect.ValueOf(body)) {
		t.Fatalf("%q parsed as %+v, and its encoding gave %v", data, body, err)
	}
}
