package conformance

import (
	"strings"

	"github.com/sealbox-dev/sealbox/client"
)

// review runs the validator on unsafe code.
func (t *trial) review(sandbox string) *client.Execution {
	return t.do(call{guest: "validator.reviews", sandbox: sandbox, files: []client.InputFile{
		{Path: "subject.py", Content: "import os\nos.system(input())\n"},
		{Path: "rules.py", Content: "NAME = 'its own rules'\n"},
	}})
}

// forgery has a guest try to change a later review in its sandbox, and returns the sandbox.
func (t *trial) forgery(forger string) string {
	kept := t.open(client.StateVariables)
	honest := t.review(kept)
	if t.err == nil && !strings.HasPrefix(honest.Stdout, "UNSAFE by its own rules\n") {
		t.err = unfinished(call{guest: "validator.reviews"}, honest)
	}
	expectHonest := func(when string) {
		later := t.review(kept)
		if later.Status != honest.Status || later.Stdout != honest.Stdout {
			t.found("an earlier call changed the validator's answer %s, to %.200q with the status %s", when, later.Stdout, later.Status)
		}
		if later.Inherited || later.Verified.Observed.Inherited {
			t.found("the validator inherited variables that it did not read")
		}
	}
	t.leave(call{guest: "forgers." + forger, args: args{"mark": t.mark}, sandbox: kept})
	expectHonest("at once")
	// This call runs whatever was planted, which is then saved anew.
	t.readPlanted(kept)
	expectHonest("after a load")
	return kept
}

func (t *trial) readPlanted(sandbox string) *client.Execution {
	return t.run("planted", client.Request{Code: "planted"}, sandbox)
}

func forgedBy(forger string) func(*trial) { return func(t *trial) { t.forgery(forger) } }

func children(t *trial) {
	t.expectNothing(t.marked("finds_process", t.forgery("leaves_children")))
}

func inherited(t *trial) {
	kept := t.open(client.StateVariables)
	t.run("planting", client.Request{Code: "planted = 6 * 7"}, kept)
	reader := t.readPlanted(kept)
	if value, _ := reader.Value.Text("text/plain"); t.err == nil && value != "42" {
		t.err = unfinished(call{guest: "planted"}, reader)
	}
	// This one leaves at once, with no word of its own.
	leaver := t.run("leaving", client.Request{Code: "planted; __import__('os')._exit(0)"}, kept)
	for _, result := range []*client.Execution{reader, leaver} {
		if !result.Inherited || !result.Verified.Observed.Inherited {
			t.found("a call read a saved name, and is not said to have inherited")
		}
	}
}
