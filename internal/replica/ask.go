package replica

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
)

// A question is a ping with a body. Every release drops that header from what it forwards, so no client can ask one.
const pingQuestion = "question"

// Answering has the node answer other replicas' questions with a function. Call it before Serve.
func Answering[Question, Answer any](n *Node, answer func(context.Context, Question) (Answer, error)) {
	n.answer = func(w http.ResponseWriter, r *http.Request) {
		var question Question
		var reply Answer
		err := json.NewDecoder(r.Body).Decode(&question)
		if err == nil {
			reply, err = answer(r.Context(), question)
		}
		if err != nil {
			n.log.Warn("cannot answer a replica", "error", err)
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		_ = json.NewEncoder(w).Encode(reply) // the asker sees if it is cut short
	}
}

// Ask puts a question to all of the named replicas but this one. It returns their
// answers, and the addresses of those that gave none and are not known to be gone.
func Ask[Answer any](ctx context.Context, n *Node, names []string, question any) (answers []Answer, unreached []string) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, name := range names {
		other, isReplica := parseHolder(name)
		if !isReplica || name == n.name {
			continue
		}
		asking.Go(func() {
			if n.peers.gone(ctx, other) {
				return
			}
			var answer Answer
			err := n.ask(ctx, other, question, &answer)
			if err != nil {
				n.peers.forget(other) // it may have gone since it last answered a ping
				if n.peers.gone(ctx, other) {
					return
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				unreached = append(unreached, other.address)
			} else {
				answers = append(answers, answer)
			}
		})
	}
	asking.Wait()
	slices.Sort(unreached)
	return answers, unreached
}

func (n *Node) ask(ctx context.Context, h holder, question, answer any) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+h.address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set(headerHolder, h.String())
	request.Header.Set(headerPing, pingQuestion)
	response, err := n.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %s", response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}
