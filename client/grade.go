package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"path"

	"github.com/sealbox-dev/sealbox/receipt"
)

type (
	// Grading is the answer to a GradeRequest.
	Grading = receipt.Grading
	// Case is an input, and the output that is expected for it.
	Case = receipt.Case
	// CaseResult is how a solution did in one case.
	CaseResult = receipt.CaseResult
)

// FaultTests marks a case that failed because its tests did not run as tests must.
const FaultTests = receipt.FaultTests

// A GradeRequest asks for a solution to be judged, by Tests or by Cases.
type GradeRequest struct {
	Code        string      `json:"code"`
	Language    string      `json:"language,omitempty"` // Python, unless there are cases
	Environment string      `json:"environment,omitempty"`
	Files       []InputFile `json:"files,omitempty"` // the solution's

	Tests     string      `json:"tests,omitempty"` // Python, run in a sandbox of its own
	Names     []string    `json:"names,omitempty"` // all that the tests see of the solution
	TestFiles []InputFile `json:"test_files,omitempty"`

	Cases      []Case `json:"cases,omitempty"`
	Compare    string `json:"compare,omitempty"` // tokens (the default), exact or numbers
	StopOnFail bool   `json:"stop_on_fail,omitempty"`

	Limits Limits `json:"limits,omitzero"` // of the solution, in each case
	Nonce  string `json:"nonce,omitempty"`
}

// Checks returns what the solution is judged by.
func (r *GradeRequest) Checks() receipt.Checks {
	checks := receipt.Checks{Tests: r.Tests, Names: r.Names, Cases: r.Cases, Compare: r.Compare, StopOnFail: r.StopOnFail}
	for _, file := range r.TestFiles {
		checks.Files = append(checks.Files, receipt.File{Path: file.Path, SHA256: receipt.Digest(file.Bytes())})
	}
	return checks
}

// Demands returns what the receipt of a grading must say, to be the answer to this request.
func (r *GradeRequest) Demands(answer *Grading) receipt.Demands {
	d := receipt.Demands{
		Code: receipt.Digest([]byte(r.Code)), Tests: r.Checks().Digest(answer.Salt), OnlyFiles: true,
		Language: cmp.Or(r.Language, Python), Environment: r.Environment, Limits: r.Limits, Nonce: &r.Nonce,
	}
	for _, file := range r.Files {
		d.Files = append(d.Files, receipt.File{Path: path.Clean(file.Path), SHA256: receipt.Digest(file.Bytes())})
	}
	return d
}

// A VerifiedGrading has a receipt that answers the request that was sent.
type VerifiedGrading struct {
	*Grading
	Verified *receipt.Receipt
	JSON     []byte // as it came, for `sealbox verify`
}

// Grade judges a solution. An error is never a verdict.
func (c *Client) Grade(ctx context.Context, req GradeRequest) (*VerifiedGrading, error) {
	req.Nonce = cmp.Or(req.Nonce, rand.Text())
	body, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	// Text that is not UTF-8 has changed on its way into JSON.
	var sent GradeRequest
	if err := json.Unmarshal(body, &sent); err != nil {
		return nil, err
	}
	resp, err := c.send(ctx, http.MethodPost, "/gradings", jsonHeader(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	g := &VerifiedGrading{}
	if g.JSON, err = io.ReadAll(resp.Body); err != nil {
		return nil, err
	}
	if g.Grading, g.Verified, err = receipt.OpenGrading(g.JSON, c.options.Keys); err != nil {
		return nil, unverified(err)
	}
	demands := sent.Demands(g.Grading)
	if c.options.Subject != "" {
		demands.Subject = &c.options.Subject
	}
	if err := g.Verified.Check(demands); err != nil {
		return nil, unverified(err)
	}
	return g, nil
}
