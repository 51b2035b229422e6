package e2b

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/receipt"
)

// Clients send their API key to the control plane alone. Inside a sandbox they
// send its access token, SANDBOX.TOKEN_ID.SUBJECT.SECRET, whose secret is an
// HMAC under the key. The sandbox keeps a digest of it, so it opens no other
// sandbox, and it ends with the sandbox or the key.
const labelAccess = "e2b.access." // and the key's id

func (r *request) apiKey() string {
	return cmp.Or(r.Header.Get("X-Api-Key"), api.BearerToken(r.Request))
}

func (r *request) enterWithKey() (err error) {
	r.caller, err = r.service.Auth.Token(r.Request, r.apiKey())
	if id := r.PathValue("id"); err == nil && id != "" {
		r.sandbox, err = r.service.Engine.Sandbox(r.Context(), r.caller.Principal, id)
	}
	return err
}

// access has the token twice: some routes are sent only one, and some only the other.
type access struct {
	identity
	Daemon  string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`
}

// grant gives the caller access to its sandbox, and makes an update with that.
func (r *request) grant(update engine.SandboxUpdate) (access, error) {
	claim := r.sandbox.ID + "." + r.caller.TokenID + "." + hex.EncodeToString([]byte(r.caller.Subject))
	mac := hmac.New(sha256.New, []byte(r.apiKey()))
	mac.Write([]byte("sealbox e2b access " + claim))
	token := claim + "." + api.TokenPrefix + hex.EncodeToString(mac.Sum(nil)) // with the prefix, logs redact it
	update.SetLabels = map[string]string{labelAccess + r.caller.TokenID: receipt.Digest([]byte(token))}
	return access{r.identify(r.sandbox), token, token}, r.update(update)
}

func (r *request) admit(status int, update engine.SandboxUpdate) error {
	granted, err := r.grant(update)
	if err != nil {
		return err
	}
	return r.reply(status, granted)
}

func (r *request) update(update engine.SandboxUpdate) error {
	updated, err := r.service.Engine.UpdateSandbox(r.Context(), r.caller.Principal, r.sandbox.ID, update)
	if err == nil {
		r.sandbox = updated
	}
	return err
}

func (r *request) enterSandbox() (err error) {
	token := cmp.Or(r.Header.Get("X-Access-Token"), r.Header.Get("E2B-Traffic-Access-Token"))
	if token == "" && r.URL.Query().Has("signature") {
		return door.Invalidf("signed URLs are not supported: use files.read and files.write")
	}
	refused := api.Problemf(client.CodeUnauthenticated, "the request lacks this sandbox's access token")
	parts := strings.Split(token, ".")
	if len(parts) != 4 || parts[0] != cmp.Or(r.Header.Get("E2b-Sandbox-Id"), parts[0]) || strings.Trim(parts[0]+parts[1], "0123456789abcdef") != "" {
		return refused
	}
	subject, err := hex.DecodeString(parts[2])
	if err != nil {
		return refused
	}
	r.caller, err = r.service.Auth.Delegate(r.Request, parts[1], string(subject), func(caller api.Caller) error {
		stored, err := r.service.Engine.Peek(r.Context(), caller.Principal, parts[0])
		if err == nil && subtle.ConstantTimeCompare([]byte(stored.Labels[labelAccess+parts[1]]), []byte(receipt.Digest([]byte(token)))) != 1 {
			return refused
		}
		return err
	})
	if err == nil {
		r.sandbox, err = r.service.Engine.Sandbox(r.Context(), r.caller.Principal, parts[0])
	}
	if err != nil {
		return err
	}
	name, _, _ := r.BasicAuth()
	if name = cmp.Or(name, r.URL.Query().Get("username"), user); name != user {
		return door.Invalidf("the user %.40q is not supported: a sandbox has only the unprivileged %q", name, user)
	}
	r.state, err = r.caller.StateIn(r.sandbox)
	return err
}
