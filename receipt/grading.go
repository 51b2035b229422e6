package receipt

import (
	"encoding/json"
	"fmt"
)

// A Verdict is the judgement of one case, or of a whole grading.
type Verdict string

// A whole grading has passed or failed. A case has passed, or has one of the other four.
const (
	VerdictPassed      Verdict = "passed"
	VerdictFailed      Verdict = "failed"
	VerdictWrongAnswer Verdict = "wrong_answer"
	VerdictError       Verdict = "error"
	VerdictTimeout     Verdict = "timeout"
	VerdictOutOfMemory Verdict = "out_of_memory"
)

// A Grading is the answer to a request for one. It can hold expected answers, which its receipt does not.
type Grading struct {
	ID      string       `json:"id"`
	Verdict Verdict      `json:"verdict"`
	Passed  int          `json:"passed"`
	Total   int          `json:"total"`
	Cases   []CaseResult `json:"cases"` // in order; with stop_on_fail, up to the first that failed
	Salt    string       `json:"salt"`  // of the receipt's digests
	Receipt Envelope     `json:"receipt,omitzero"`
}

// CaseResult is how a solution did in one case.
type CaseResult struct {
	Verdict    Verdict     `json:"verdict"`
	Fault      string      `json:"fault,omitempty"` // FaultTests, if it was they that broke
	Message    string      `json:"message,omitempty"`
	Difference *Difference `json:"difference,omitempty"`
	Usage      Usage       `json:"usage"` // the solution's
}

// FaultTests marks a case that failed because its tests did not run as tests must.
const FaultTests = "tests"

// Difference is the first place where an output is wrong. A text is empty where its output has ended.
type Difference struct {
	Line     int    `json:"line"` // of the solution's output, from 1
	Expected string `json:"expected"`
	Got      string `json:"got"`
}

// Graded is what a receipt says of a Grading.
type Graded struct {
	Verdict  Verdict   `json:"verdict"`
	Passed   int       `json:"passed"`
	Total    int       `json:"total"`
	Verdicts []Verdict `json:"verdicts"`
	Reply    string    `json:"reply_sha256"`
}

// A Case is an input, and the output that is expected for it.
type Case struct {
	Stdin  string `json:"stdin,omitempty"`
	Stdout string `json:"stdout"`
}

// Checks are all of a request for a grading that the solution must not see.
type Checks struct {
	Tests      string
	Names      []string
	Files      []File // each with its path as it was given
	Cases      []Case
	Compare    string
	StopOnFail bool
}

// Digest returns what a receipt has for them, given the salt of its reply.
func (c Checks) Digest(salt string) string {
	var names, files, cases []any
	for _, name := range c.Names {
		names = append(names, name)
	}
	for _, file := range c.Files {
		files = append(files, []any{file.Path, file.SHA256})
	}
	for _, each := range c.Cases {
		cases = append(cases, []any{each.Stdin, each.Stdout})
	}
	return jsonDigest([]any{salt, c.Tests, names, files, cases, c.Compare, c.StopOnFail})
}

// RecordGrading makes r the receipt of g, which is complete but for its envelope.
func (r *Receipt) RecordGrading(g *Grading) {
	encoded, _ := json.Marshal(g) // strings and finite numbers always encode
	value, _ := parse(encoded)
	graded := &Graded{Verdict: g.Verdict, Passed: g.Passed, Total: g.Total, Reply: jsonDigest(value)}
	for _, each := range g.Cases {
		graded.Verdicts = append(graded.Verdicts, each.Verdict)
	}
	r.Kind, r.Execution, r.Observed.Grading = KindGrading, g.ID, graded
}

// OpenGrading reads a grading's JSON. It returns that and its receipt if a
// trusted key signed the receipt, and the receipt covers every field as it is.
func OpenGrading(data []byte, trusted []Key) (*Grading, *Receipt, error) {
	var err error
	o, r := openReply(data, trusted, &err)
	if err != nil {
		return nil, nil, err
	}
	if r.Kind != KindGrading || r.Observed.Grading == nil {
		return nil, nil, &MismatchError{"receipt", fmt.Sprintf("records a %s, not a grading", r.Kind)}
	}
	if jsonDigest(o.members) != r.Observed.Grading.Reply {
		return nil, nil, &MismatchError{"", differs}
	}
	var g Grading
	if err := json.Unmarshal(data, &g); err != nil {
		return nil, nil, fmt.Errorf("decoding the grading: %w", err)
	}
	return &g, r, nil
}
