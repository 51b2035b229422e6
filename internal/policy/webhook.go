package policy

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/BurntSushi/toml"

	"github.com/sealbox-dev/sealbox/internal/duration"
)

// WebhookRule is a Decision's Rule when the webhook refused.
const WebhookRule = "webhook"

const (
	defaultWebhookTimeout = 5 * time.Second
	maxWebhookReply       = 64 << 10
)

type webhook struct {
	url     string
	token   string
	timeout time.Duration
}

func (p *parser) webhook(value toml.Primitive) *webhook {
	fields := p.table(value, "write the webhook under the heading [webhook]")
	p.allow(fields, "url", "timeout", "token_env")
	hook := &webhook{url: p.string(fields, "url"), timeout: defaultWebhookTimeout}

	if address, err := url.Parse(hook.url); err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		if written, ok := fields["url"]; ok {
			value = written
		}
		p.fail(p.line(value), "the webhook needs a url that starts with https:// or http://")
	}
	if written, ok := fields["timeout"]; ok {
		var err error
		if hook.timeout, err = duration.Parse(p.string(fields, "timeout")); err != nil || hook.timeout <= 0 {
			p.fail(p.line(written), `timeout must be a duration above zero, such as "5s"`)
		}
	}
	if written, ok := fields["token_env"]; ok {
		name := p.string(fields, "token_env")
		if hook.token = os.Getenv(name); hook.token == "" {
			p.fail(p.line(written), "the variable %q, which is to hold the webhook's token, is not set", name)
		}
	}
	return hook
}

func (w *webhook) ask(ctx context.Context, seen *facts, policyDigest string) Decision {
	reply, err := w.post(ctx, seen, policyDigest)
	switch {
	case err != nil:
		return Decision{Rule: WebhookRule, Message: "the scanner gave no verdict", Failed: true, Cause: err}
	case !*reply.Allow:
		return Decision{Rule: WebhookRule, Message: reply.Message}
	}
	return Decision{Allowed: true}
}

type webhookReply struct {
	Allow   *bool  `json:"allow"`
	Message string `json:"message"`
}

func (w *webhook) post(ctx context.Context, seen *facts, policyDigest string) (*webhookReply, error) {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()

	body, size, err := spool(seen, policyDigest)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, body)
	if err != nil {
		return nil, err
	}
	request.ContentLength = size
	request.Header.Set("Content-Type", "application/json")
	if w.token != "" {
		request.Header.Set("Authorization", "Bearer "+w.token)
	}
	// A redirect would send callers' code to a host that the policy does not name.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // without the URL, which may hold a secret
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the webhook answered with status %d", response.StatusCode)
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxWebhookReply))
	if err != nil {
		return nil, err
	}
	var reply webhookReply
	if json.Unmarshal(content, &reply) != nil || reply.Allow == nil {
		return nil, errors.New(`the webhook's reply is not a JSON object with "allow": true or false`)
	}
	return &reply, nil
}

// spool streams the request, so that a large upload is never held in memory.
// It works out the length first, as simple servers cannot read chunks.
func spool(seen *facts, policyDigest string) (io.ReadCloser, int64, error) {
	head, err := json.Marshal(map[string]any{
		"version": 1, "policy_sha256": policyDigest, "kind": seen.Kind,
		"tenant": seen.Tenant, "subject": seen.Subject, "state": seen.State, "environment": seen.Environment,
		"language": seen.Language, "code": seen.Code, "imports": seen.imports(),
		"filename": seen.Filename, "args": append([]string{}, seen.Args...), "tools": append([]string{}, seen.Tools...),
		"stdin_base64": base64.StdEncoding.EncodeToString(seen.Stdin), "env": orEmpty(seen.Env),
		"allow": append([]string{}, seen.Allow...), "secrets": append([]string{}, seen.Secrets...),
	})
	if err != nil {
		return nil, 0, err
	}
	// between[i] is the JSON that comes before the content of file i.
	between := []string{string(head[:len(head)-1]) + `,"files":[`}
	var size int64
	for i, file := range seen.Files {
		entry, err := json.Marshal(map[string]any{"path": file.Path, "size": file.Size, "sha256": file.SHA256})
		if err != nil {
			return nil, 0, err
		}
		if i > 0 {
			between[i] += ","
		}
		between[i] += string(entry[:len(entry)-1]) + `,"content_base64":"`
		between = append(between, `"}`)
		size += (file.Size + 2) / 3 * 4
	}
	between[len(between)-1] += "]}"
	for _, text := range between {
		size += int64(len(text))
	}

	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(interleave(writer, between, seen.Files)) }()
	return reader, size, nil
}

func interleave(to io.Writer, between []string, files []File) error {
	buffered := bufio.NewWriter(to)
	for i, text := range between {
		if _, err := buffered.WriteString(text); err != nil {
			return err
		}
		if i < len(files) {
			if err := encodeFile(buffered, files[i]); err != nil {
				return err
			}
		}
	}
	return buffered.Flush()
}

func encodeFile(to io.Writer, file File) error {
	source, err := file.Open()
	if err != nil {
		return err
	}
	defer source.Close()
	encoder := base64.NewEncoder(base64.StdEncoding, to)
	if _, err := io.CopyN(encoder, source, file.Size); err != nil {
		return err
	}
	return encoder.Close()
}

func orEmpty(env map[string]string) map[string]string {
	if env == nil {
		return map[string]string{}
	}
	return env
}
