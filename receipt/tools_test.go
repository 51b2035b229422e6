package receipt_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sealbox-dev/sealbox/receipt"
)

func TestToolCallsPastTheListAreStillCovered(t *testing.T) {
	calls := slices.Repeat([]receipt.ToolCall{{Name: "a", Arguments: "1", Value: "2"}}, 150)
	calls[120].Value = ""
	r := receipt.Receipt{Observed: receipt.Observed{ToolCalls: receipt.RecordToolCalls(calls)}}
	all, _ := json.Marshal(calls)
	if want, _ := receipt.JSONDigest(all); r.Observed.ToolCalls.SHA256 != want || len(r.Observed.ToolCalls.Listed) != 100 {
		t.Errorf("the record is not as the specification has it: %+v", r.Observed.ToolCalls)
	}
	calls[120].Value = "an answer that came too late"
	if err := r.CheckToolCalls(calls); err != nil {
		t.Error(err)
	}
	for what, last := range map[string][]receipt.ToolCall{
		"no call": nil, "no answer": {{Name: "a", Arguments: "1"}}, "an error": {{Name: "a", Arguments: "1", Error: "2"}},
		"another name": {{Name: "b", Arguments: "1", Value: "2"}}, "other arguments": {{Name: "a", Arguments: "3", Value: "2"}},
	} {
		if r.CheckToolCalls(slices.Concat(calls[:149], last)) == nil {
			t.Errorf("%s went unnoticed", what)
		}
	}
	if new(receipt.Receipt).CheckToolCalls(calls) == nil {
		t.Error("a receipt with no calls passed")
	}
}
