package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/store"
)

// MaxName is the most bytes in a tenant's or a subject's name.
const MaxName = 256

// Caller is who a request acts for.
type Caller struct {
	engine.Principal
	TokenID string
	Admin   bool // may list, describe and end all of the tenant's sandboxes, snapshots and calls
	// AnyState is set if the token names no state, so that a door may choose less than Keeps.
	AnyState bool
}

// Auth turns credentials into callers. Its errors are *client.Problem.
type Auth struct {
	tokens *store.Store
}

// NewAuth returns an Auth that looks tokens up in a store.
func NewAuth(tokens *store.Store) *Auth { return &Auth{tokens} }

// Bearer authenticates a request by its Authorization header.
func (a *Auth) Bearer(r *http.Request) (Caller, error) {
	return a.Token(r, BearerToken(r))
}

// BearerToken returns the token in a request's Authorization header, or "".
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Token authenticates a request by a secret that its door has found in it, and
// applies its Sealbox-Subject header.
func (a *Auth) Token(r *http.Request, secret string) (Caller, error) {
	if secret == "" {
		return Caller{}, Problemf(client.CodeUnauthenticated, "the request has no token: `sealbox token create --tenant NAME` makes one")
	}
	token, err := a.tokens.Authenticate(r.Context(), secret)
	if err != nil {
		return Caller{}, lookUpProblem(r, err)
	}
	subject, err := subjectOf(r, token)
	if err != nil {
		return Caller{}, err
	}
	return admit(r, callerOf(token, subject))
}

// Check says whether a secret is a valid token, for a request that acts for nobody.
func (a *Auth) Check(r *http.Request, secret string) error {
	if _, err := a.tokens.Authenticate(r.Context(), secret); err != nil {
		return lookUpProblem(r, err)
	}
	return nil
}

func lookUpProblem(r *http.Request, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return Problemf(client.CodeUnauthenticated, "the token is unknown or has been revoked")
	}
	return ProblemOf(r.Context(), err)
}

// Delegate returns the caller for whom a door has made a credential of its
// own. prove checks that credential; the token must still be valid.
func (a *Auth) Delegate(r *http.Request, tokenID, subject string, prove func(Caller) error) (Caller, error) {
	token, err := a.tokens.Token(r.Context(), tokenID)
	if err != nil {
		return Caller{}, lookUpProblem(r, err)
	}
	if named := r.Header.Values(client.HeaderSubject); len(named) > 1 || len(named) == 1 && named[0] != subject {
		return Caller{}, Problemf(client.CodeUnauthenticated, "this token is for another subject than the %s header names", client.HeaderSubject)
	}
	caller := callerOf(token, subject)
	if err := prove(caller); err != nil {
		return Caller{}, err
	}
	return admit(r, caller)
}

func callerOf(token store.Token, subject string) Caller {
	return Caller{
		// Other protocols' clients expect their variables to be kept.
		Principal: engine.Principal{Owner: store.Owner{Tenant: token.Tenant, Subject: subject}, Keeps: cmp.Or(client.State(token.State), client.StateMemory), Allow: token.Allow},
		TokenID:   token.ID,
		Admin:     token.Admin,
		AnyState:  token.State == "",
	}
}

// admit lets in a request that has proved who it acts for.
func admit(r *http.Request, caller Caller) (Caller, error) {
	VisitOf(r.Context()).Caller = caller
	if admission, ok := r.Context().Value(admissionKey{}).(func(string) error); ok {
		if err := admission(caller.Tenant); err != nil {
			return Caller{}, ProblemOf(r.Context(), err)
		}
	}
	return caller, nil
}

type admissionKey struct{}

// WithAdmission has a request's tenant, once that is known, passed to a function that may refuse it.
func WithAdmission(ctx context.Context, admission func(tenant string) error) context.Context {
	return context.WithValue(ctx, admissionKey{}, admission)
}

func subjectOf(r *http.Request, token store.Token) (string, error) {
	named := r.Header.Values(client.HeaderSubject)
	switch {
	case len(named) > 1:
		return "", Problemf(client.CodeInvalidRequest, "the request has more than one %s header", client.HeaderSubject)
	case len(named) == 0 && token.RequireSubject && token.Subject == "":
		return "", Problemf(client.CodeInvalidRequest, "this token needs a subject: name the end user in the %s header", client.HeaderSubject)
	case len(named) == 0:
		return token.Subject, nil
	}
	if err := CheckName(named[0]); err != nil {
		return "", Problemf(client.CodeInvalidRequest, "the %s header %v", client.HeaderSubject, err)
	}
	if token.Subject != "" && named[0] != token.Subject {
		return "", Problemf(client.CodeUnauthenticated, "this token is pinned to another subject than the %s header names", client.HeaderSubject)
	}
	return named[0], nil
}

// CheckName says what is wrong with a tenant's or a subject's name, as the
// rest of a sentence.
func CheckName(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case len(name) > MaxName:
		return fmt.Errorf("is longer than %d bytes", MaxName)
	case !utf8.ValidString(name):
		return errors.New("is not UTF-8")
	case strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("has a control character")
	case strings.TrimSpace(name) != name:
		return errors.New("starts or ends with a space") // which a header cannot carry
	}
	return nil
}
