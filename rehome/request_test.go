package rehome

import (
	"encoding/json"
	"strings"
	"testing"
)

// The id is Python's uuid.uuid5 of the first eight keys as compact JSON.
const sampleRequest = `{"v":1,"userId":"a<b>&é","relayHostId":"AAAAbbbb0000-_-_","sourceCellId":"asia-1",
	"sourceCellIncarnation":"11111111-2222-4333-8444-555555555555","sourceAssignmentEpoch":3,"sourceGeneration":2,
	"targetCellId":"us-1","attemptId":"54166417-5441-51b2-8aa4-a66ae55f9b6d","cohortPercent":100,
	"directorSafety":{"observedAt":1,"later":true},"fromALaterRelease":[]}`

func TestRequestOnTheWire(t *testing.T) {
	parse := func(text string) (req Request, err error) {
		if err := json.Unmarshal([]byte(text), &req); err != nil {
			return req, err
		}
		return req, req.Validate()
	}
	if req, err := parse(sampleRequest); err != nil || req.ID() != req.AttemptID {
		t.Errorf("id = %v, %v, want %v", req.ID(), err, req.AttemptID)
	}
	for good, bad := range map[string]string{
		`"v":1`: `"v":2`, `a<b>&é`: `\u0000`, `-_-_`: ``, `"asia-1"`: `""`, `us-1`: strings.Repeat("x", 129),
		`11111111-`: ``, `Epoch":3`: `Epoch":0`, `Generation":2`: `Generation":-1`, `"attemptId"`: `"other"`, `:100`: `:101`,
	} {
		if _, err := parse(strings.Replace(sampleRequest, good, bad, 1)); err == nil {
			t.Errorf("%s in place of %s was taken", bad, good)
		}
	}
}

func TestResultOnTheWire(t *testing.T) {
	for want, result := range map[string]Result{
		`{"v":1,"outcome":"committed"}`:                         committed,
		`{"v":1,"outcome":"deferred","reason":"budget-closed"}`: deferred(BudgetClosed),
	} {
		if got, err := json.Marshal(result); err != nil || string(got) != want {
			t.Errorf("result = %s, %v, want %s", got, err, want)
		}
	}
}
