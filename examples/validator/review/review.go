// Package review is the tool that a code-security review agent calls. It runs an
// analyser in a sandbox, and believes the answer only on the word of a receipt.
package review

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/receipt"
)

//go:embed analyser.py
var analyser string

// The code under review is data. Under this name nothing can import it either.
const inputName = "under-review.txt"

// A Verdict is the analyser's answer.
type Verdict struct {
	Verdict  string `json:"verdict"` // safe or unsafe
	Findings []struct {
		Line    int    `json:"line"`
		Message string `json:"message"`
	} `json:"findings"`
	Receipt string `json:"-"` // its id
}

// NotFreshError rejects an answer that earlier code could have shaped.
type NotFreshError struct {
	Claimed string             // what the analyser appeared to say
	Earlier []*receipt.Receipt // all that came before it in its sandbox, oldest first
}

func (e *NotFreshError) Error() string {
	if len(e.Earlier) == 0 {
		return "the verdict is not fresh: it comes from a kept sandbox"
	}
	var names []string
	for _, earlier := range e.Earlier {
		names = append(names, strings.TrimSpace(string(earlier.Kind)+" "+earlier.Execution))
	}
	return "the verdict is not fresh: it came after " + strings.Join(names, ", ")
}

// File reviews source in a one-shot sandbox.
func File(ctx context.Context, c *client.Client, source []byte) (*Verdict, error) {
	return FileIn(ctx, c, "", source)
}

// FileIn reviews source in a kept sandbox. Only an unused files sandbox is fresh.
func FileIn(ctx context.Context, c *client.Client, sandbox string, source []byte) (*Verdict, error) {
	nonce := rand.Text()
	request := client.Request{Code: analyser, Nonce: nonce, Files: []client.InputFile{{Path: inputName, ContentBase64: source}}}
	// Do checks the signature against the pinned key, and the output against the receipt.
	run, err := c.Do(ctx, request, client.Call{Sandbox: sandbox})
	if err != nil {
		return nil, err
	}
	// Do has checked all of these but the last. They are spelt out as what a verdict rests on.
	err = run.Verified.Check(receipt.Demands{
		Nonce:     &nonce,
		Code:      receipt.Digest([]byte(analyser)),
		Files:     []receipt.File{{Path: inputName, SHA256: receipt.Digest(source)}},
		OnlyFiles: true,
		Fresh:     true,
	})
	if err != nil && !run.Verified.Observed.Fresh {
		chain, chainErr := c.History(ctx, run.Verified)
		if chainErr != nil {
			return nil, errors.Join(err, chainErr)
		}
		return nil, &NotFreshError{Claimed: strings.TrimSpace(run.Stdout), Earlier: chain[:len(chain)-1]}
	} else if err != nil {
		return nil, err
	}

	verdict := &Verdict{Receipt: run.Verified.ID}
	if run.Status != client.StatusOK || json.Unmarshal([]byte(run.Stdout), verdict) != nil {
		return nil, fmt.Errorf("the analyser gave no verdict: its status is %s", run.Status)
	}
	return verdict, nil
}
