package engine_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/admission"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/policy"
	"github.com/sealbox-dev/sealbox/internal/store"
	"github.com/sealbox-dev/sealbox/internal/testkit"
	"github.com/sealbox-dev/sealbox/receipt"
)

// offered are the tools of most tests. echo returns its arguments, fail fails, meet returns once
// so many calls of it are waiting, nap sleeps, big returns so many bytes, and never never returns.
var offered = []client.Tool{
	{Name: "echo", Description: "Says it back.", Parameters: json.RawMessage(`{"type": "object", "required": ["text"], "properties": {
		"text": {"type": "string", "description": "What to say."}, "times": {"type": ["integer", "null"], "default": 1}, "from": {}}}`)},
	{Name: "fail"}, {Name: "meet"}, {Name: "nap"}, {Name: "big"}, {Name: "never"},
	{Name: "ameet", Async: true}, {Name: "aecho", Async: true}, {Name: "anever", Async: true}, {Name: "abig", Async: true},
}

// withTools runs code with those tools, and checks its receipt against the calls and answers.
func (r rig) withTools(id string, request client.Request) answer {
	r.t.Helper()
	var (
		mu      sync.Mutex
		seen    []receipt.ToolCall
		working sync.WaitGroup
		met     int
	)
	all, over := make(chan struct{}), make(chan struct{})
	serve := func(execution string, call client.ToolCall, place int) {
		var given struct{ Count, Milliseconds, Bytes int }
		_ = json.Unmarshal(call.Arguments, &given)
		result := client.ToolResult{ID: call.ID, Value: call.Arguments}
		switch strings.TrimPrefix(call.Name, "a") {
		case "fail":
			result = client.ToolResult{ID: call.ID, Error: new("no such city")}
		case "never":
			return
		case "nap":
			time.Sleep(time.Duration(given.Milliseconds) * time.Millisecond)
		case "big":
			result.Value = testkit.Must(json.Marshal(strings.Repeat("x", given.Bytes)))
		case "meet":
			mu.Lock()
			if met++; met == given.Count {
				close(all)
			}
			mu.Unlock()
			select {
			case <-all:
			case <-over:
				return
			}
		}
		mu.Lock()
		if result.Error != nil {
			seen[place].Error = receipt.Digest([]byte(*result.Error))
		} else {
			seen[place].Value = testkit.Must(receipt.JSONDigest(result.Value))
		}
		mu.Unlock()
		if err := r.AnswerTool(context.Background(), ann, execution, result); err != nil && !strings.Contains(err.Error(), "has ended") {
			r.t.Errorf("answering %s: %v", call.Name, err)
		}
	}
	request.Tools = offered
	got, err := r.try(r.t.Context(), engine.Call{Sandbox: id, Request: request, Events: func(event engine.Event) {
		if call := event.ToolCall; event.Type == client.EventToolCall {
			mu.Lock()
			defer mu.Unlock()
			place := len(seen)
			seen = append(seen, receipt.ToolCall{Name: call.Name, Arguments: testkit.Must(receipt.JSONDigest(call.Arguments))})
			working.Go(func() { serve(event.ID, call, place) })
		}
	}})
	close(over)
	working.Wait()
	r.ok(err)
	r.ok(got.signed.CheckToolCalls(seen))
	return got
}

func (r rig) toolsPrint(id, language, code, want string) answer {
	r.t.Helper()
	got := r.withTools(id, client.Request{Code: code, Language: language})
	if got.Status != client.StatusOK || strings.TrimSuffix(got.Stdout, "\n") != want || got.Stderr != "" {
		r.t.Fatalf("%.200s\nshould print %q: %v", code, want, got)
	}
	return got
}

func (r rig) inEachState(test func(r rig, id string)) {
	for state, create := range map[string]func(rig) string{
		"none": func(rig) string { return "" }, "files": rig.files, "variables": rig.variables, "memory": rig.memory,
	} {
		r.t.(*testing.T).Run(state, func(t *testing.T) { test(rig{r.site, t}, create(rig{r.site, t})) })
	}
}

func TestToolsInEveryStateAndLanguage(t *testing.T) {
	const python = `
import asyncio
from concurrent.futures import ThreadPoolExecutor
print(echo("é\u2028"), echo("a", 1, **{"from": [2**70, 0.1]}))
try: fail()
except ToolError as error: print(error.tool, error)
with ThreadPoolExecutor(3) as pool:
    waiting = [pool.submit(meet, count=6) for _ in range(3)]
    await asyncio.gather(*(ameet(count=6) for _ in range(3)))
print([each.result() for each in waiting][0], sum(each["n"] for each in await asyncio.gather(*(aecho(n=n) for n in range(150)))))`
	const javascript = `
console.log(JSON.stringify([await echo("a", 1), (await echo({ text: "é\u2028" })).text.length, echo.description]));
await fail().catch((error) => console.log(error instanceof ToolError, error.tool, error.message));
await echo({ text: new Set() }).catch((error) => console.log(error.message));
await Promise.all([1, 2, 3].map(() => meet({ count: 3 })));
const all = await Promise.all(Array.from({ length: 150 }, (_, n) => aecho({ n })));
console.log(all.reduce((sum, { n }) => sum + n, 0), (await big({ bytes: 1e6 })).length);`
	onEachBackend(t, func(t *testing.T, r rig) {
		r.inEachState(func(r rig, id string) {
			got := r.toolsPrint(id, client.Python, python, `{'text': 'é\u2028'} {'text': 'a', 'times': 1, 'from': [1180591620717411303424, 0.1]}`+
				"\nfail no such city\n{'count': 6} 11175")
			calls := got.signed.Observed.ToolCalls
			r.equal("the record", fmt.Sprint(calls.Count, len(calls.Listed), calls.Unanswered, calls.Listed[2].Name), fmt.Sprint(159, 100, []int{}, "fail"))
			r.equal("the tools offered", got.signed.Requested.Tools, receipt.ToolNames(offered))
			r.equal("fresh", got.signed.Observed.Fresh, false)

			testkit.Need(r.t, "node")
			r.toolsPrint(id, client.JavaScript, javascript, `[{"text":"a","times":1},2,"Says it back."]`+
				"\ntrue fail no such city\n"+`the arguments of the tool echo() must be JSON: "text" is of type Set`+"\n11175 1000000")
		})
	})
}

func TestAToolIsAFunctionLikeAnyOther(t *testing.T) {
	r := shared(t)
	got := r.toolsPrint("", "", `
import inspect, pydoc
print(inspect.signature(echo), inspect.signature(fail), inspect.iscoroutinefunction(aecho), "text: What to say." in pydoc.render_doc(echo))`,
		"(text: str, times: int | None = 1, **more) (**more) True True")
	r.equal("fresh, with no call made", got.signed.Observed.Fresh, true)

	got = r.toolsPrint("", "", `
import os
deep = []
for _ in range(70): deep = [deep]
for attempt in (echo, lambda: echo({1}), lambda: echo(float("nan")), lambda: echo("x" * 5_000_000), lambda: echo(deep), lambda: echo({1: 1, "1": 2})):
    try: attempt()
    except Exception as error: print(type(error).__name__, str(error)[:75], flush=True)
import warnings; warnings.simplefilter("ignore")
if not os.fork():
    try: echo("a")
    except ToolError as error: print(error, flush=True)
    os._exit(0)
os.wait();`, `TypeError echo() missing 1 required positional argument: 'text'
TypeError the arguments of the tool echo() must be JSON: Object of type set is not JS
ValueError the arguments of the tool echo() must be JSON: Out of range float values ar
ToolError the tool echo() cannot be called: its arguments have 5000011 bytes, above t
ToolError the tool echo() cannot be called: its arguments are not a plain JSON object
ToolError the tool echo() cannot be called: its arguments are not a plain JSON object
the tool echo() cannot be called: this is a forked process: use threads, or call the tool in the parent`)
	r.equal("the calls that reached the caller", got.signed.Observed.ToolCalls, "<nil>")

	got = r.withTools("", client.Request{Code: "fail()"})
	if got.Error == nil || got.Error.Name != "ToolError" || !strings.HasSuffix(got.Stderr, "\nToolError: no such city\n") || strings.Count(got.Stderr, "File ") != 1 {
		t.Errorf("an uncaught error: %v", got)
	}
}

func TestToolsAreNoVariables(t *testing.T) {
	r := shared(t)
	for _, id := range []string{r.variables(), r.memory()} {
		r.run(id, "echo, other = 'mine', 5")
		got := r.toolsPrint(id, "", "print(echo('a'))", "{'text': 'a'}")
		r.equal("inherited", got.Inherited, false)
		// The variables are loaded while a call of a tool is unanswered.
		got = r.toolsPrint(id, "", `
import asyncio
first = asyncio.create_task(ameet(count=2))
await aecho()
print(other, echo('b'), meet(count=2) == await first)
del first
alias = fail`, "5 {'text': 'b'} True")
		r.prints(id, "print(echo, other, [name for name in ('fail', 'meet', 'ToolError') if name in globals()])", "mine 5 []")
		stale := r.withTools(id, client.Request{Code: "alias()"})
		if stale.Error == nil || !strings.Contains(stale.Error.Message, "one of a call's tools") && !strings.Contains(stale.Error.Message, "the call that offered it has ended") {
			t.Errorf("a tool was kept: %v\nafter %v", stale, got)
		}
	}
	testkit.Need(t, "node")
	id := r.memory()
	r.do(id, client.Request{Language: client.JavaScript, Code: "const echo = 'mine'"})
	r.toolsPrint(id, client.JavaScript, "const alias = fail; console.log((await echo('a')).text)", "a")
	got := r.do(id, client.Request{Language: client.JavaScript, Code: "console.log(echo, typeof fail, await alias().catch((error) => error.message))"})
	r.equal("a later cell", got.Stdout, "mine undefined the tool fail() cannot be called: the call that offered it has ended\n")
}

func TestAnswersThatACellLeavesUnreadHarmNoLaterCall(t *testing.T) {
	r := shared(t)
	const leaves = "import asyncio\nfor _ in range(4): asyncio.create_task(abig(bytes=3_000_000))\nkept = (await aecho(n=7))['n']"
	for _, id := range []string{r.variables(), r.memory()} {
		r.toolsPrint(id, "", leaves, "")
		r.toolsPrint(id, "", "print(kept, echo('a'), echo('b'))", "7 {'text': 'a'} {'text': 'b'}")
	}
	testkit.Need(t, "node")
	id := r.memory()
	r.toolsPrint(id, client.JavaScript, "for (let i = 0; i < 4; i++) big({ bytes: 3e6 }); await echo('a');", "")
	r.toolsPrint(id, client.JavaScript, "console.log((await echo('b')).text, (await echo('c')).text)", "b c")
	r.toolsPrint(id, "", "print(echo('d'))", "{'text': 'd'}")
}

func TestWaitingForAToolIsNotTheCodesTime(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		if got := r.withTools("", client.Request{Code: "nap(milliseconds=3500)", Limits: client.Limits{TimeoutSeconds: 3}}); got.Status != client.StatusOK {
			t.Errorf("a wait counted as the code's time: %v", got)
		}
		const computes = "import threading\nthreading.Thread(target=never, daemon=True).start()\nwhile True: pass"
		got := r.withTools("", client.Request{Code: computes, Limits: client.Limits{TimeoutSeconds: 0.7, ToolWaitSeconds: 60}})
		r.equal("the limit of code that computes beside a pending call", got.LimitHit, "timeout_seconds")

		id := r.memory()
		r.run(id, "kept = 1")
		got = r.withTools(id, client.Request{Code: "never()", Limits: client.Limits{ToolWaitSeconds: 0.2}})
		r.equal("the ending", fmt.Sprint(got.Status, " ", got.LimitHit, got.signed.Observed.ToolCalls.Unanswered), "timeout tool_wait_seconds[0]")
		r.toolsPrint(id, "", "print(kept, echo('a'))", "1 {'text': 'a'}")
	})
}

// awaitTool starts a call, and returns once it has called a tool.
func (r rig) awaitTool(ctx context.Context, id, code string) (engine.Event, func() (answer, error)) {
	called := make(chan engine.Event, 8)
	wait := sync.OnceValues(func() (answer, error) {
		defer close(called)
		return r.try(ctx, engine.Call{Sandbox: id, Request: client.Request{Code: code, Tools: offered}, Events: func(event engine.Event) {
			if event.Type == client.EventToolCall {
				called <- event
			}
		}})
	})
	go func() { _, _ = wait() }()
	r.t.Cleanup(func() { _, _ = wait() })
	return <-called, wait
}

func TestOnlyTheOwnerAnswersAndOnlyOnce(t *testing.T) {
	r, id := shared(t), shared(t).memory()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	event, wait := r.awaitTool(ctx, id, "kept = echo('a')\nprint(kept, flush=True)\nnever()")
	give := func(who engine.Principal, result client.ToolResult) error {
		result.ID = cmp.Or(result.ID, event.ToolCall.ID)
		return r.AnswerTool(t.Context(), who, event.ID, result)
	}
	null := client.ToolResult{Value: json.RawMessage("null")}
	for _, other := range []store.Owner{{Tenant: "acme", Subject: "bob"}, {Tenant: "other", Subject: "ann"}} {
		r.refused(give(engine.Principal{Owner: other}, null), client.CodeNotFound, "no such execution")
	}
	r.refused(give(ann, client.ToolResult{ID: "1", Value: null.Value}), client.CodeNotFound, "no tool call with this id")
	r.refused(give(ann, client.ToolResult{}), client.CodeInvalidRequest, "either value")
	r.refused(give(ann, client.ToolResult{Value: null.Value, Error: new("")}), client.CodeInvalidRequest, "either value")
	r.refused(give(ann, client.ToolResult{Error: new(strings.Repeat("x", 16<<20))}), client.CodeTooLarge, "above the limit")

	elsewhere := errors.New("forwarded")
	other := r.sibling(func(c *engine.Config) {
		c.Replica, c.Route = "", func(context.Context, string) error { return elsewhere }
	})
	if err := other.AnswerTool(t.Context(), ann, event.ID, null); !errors.Is(err, elsewhere) {
		t.Errorf("another replica did not ask for the holder: %v", err)
	}

	r.ok(give(ann, null))
	r.refused(give(ann, null), client.CodeConflict, "answered already")
	r.until("the code has gone on", func() bool { return r.Stats().Running == 0 }) // it has yielded its slot
	leave()
	got, err := wait()
	r.ok(err)
	r.equal("the status of a call whose caller went away", got.Status, client.StatusCancelled)
	r.refused(give(ann, null), client.CodeConflict, "has ended")
}

func TestAWaitingCallGivesUpItsSlot(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Quotas = admission.Quotas{Slots: 1, Running: 1, TenantRunning: 1} })
	event, wait := r.awaitTool(t.Context(), "", "print(echo('a'))")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := r.try(ctx, engine.Call{Principal: engine.Principal{Owner: store.Owner{Tenant: "other"}}, Request: client.Request{Code: "pass"}})
	r.ok(err)
	r.ok(r.AnswerTool(t.Context(), ann, event.ID, client.ToolResult{ID: event.ToolCall.ID, Value: json.RawMessage("7")}))
	r.equal("the output", testkit.Must(wait()).Stdout, "7\n")
	r.equal("the calls that still run", r.Stats().Running, 0)
}

func TestToolsThatCannotBeOffered(t *testing.T) {
	r := shared(t)
	one := func(name, schema string) []client.Tool {
		return []client.Tool{{Name: name, Parameters: json.RawMessage(schema)}}
	}
	events := func(engine.Event) {}
	for cause, call := range map[string]engine.Call{
		"need a streamed call":    {Request: client.Request{Tools: offered}},
		"idempotency key":         {Events: events, IdempotencyKey: "k", Request: client.Request{Tools: offered}},
		"bash cannot":             {Events: events, Request: client.Request{Tools: offered, Language: client.Bash}},
		"ASCII letters":           {Events: events, Request: client.Request{Tools: one("a(): pass\n", "")}},
		"reserved in python":      {Events: events, Request: client.Request{Tools: one("class", "")}},
		"reserved in javascript":  {Events: events, Request: client.Request{Tools: one("delete", ""), Language: client.JavaScript}},
		"two tools":               {Events: events, Request: client.Request{Tools: append(one("a", ""), one("a", "")...)}},
		"the JSON Schema of an o": {Events: events, Request: client.Request{Tools: one("a", `{"properties": ["x"]}`)}},
	} {
		r.refused(second(r.try(t.Context(), call)), client.CodeInvalidRequest, cause)
	}
}

// toolsRule refuses every call, and names its tools.
type toolsRule struct{}

func (toolsRule) Judge(_ context.Context, in policy.Input) policy.Decision {
	return policy.Decision{Rule: "tools", Message: strings.Join(in.Tools, " ")}
}

func TestThePolicySeesTheNamesOfTools(t *testing.T) {
	r := own(t, func(c *engine.Config) { c.Policy = toolsRule{} })
	_, err := r.try(t.Context(), engine.Call{Events: func(engine.Event) {}, Request: client.Request{Tools: offered}})
	r.refused(err, client.CodePolicyDenied, "echo fail meet")
}

func TestAGuestThatForgesCallsOfTools(t *testing.T) {
	const forge = `
import os
def forge(*fields):
    body = b"".join(len(field).to_bytes(4, "little") + field for field in fields)
    os.write(4, b"\x1eO" + len(body).to_bytes(4, "little") + body)
`
	r := shared(t)
	got := r.withTools("", client.Request{Code: forge + "forge(b'1', b'secret', b'{}'); forge(b'2', b'echo', b'[]'); forge(b'3', b'echo', b'{')"})
	r.equal("the calls that reached the caller", got.signed.Observed.ToolCalls, "<nil>")
	got = r.withTools("", client.Request{Code: forge + "for n in range(500): forge(b'1', b'never', b'{}')"})
	r.equal("the calls of a flood that reached the caller", got.signed.Observed.ToolCalls.Count, 64)
	got = r.run("", forge+"forge(b'1', b'echo', b'{}')")
	r.equal("the status of a call with no tools", got.Status, client.StatusExited)
}
