package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

func vertexOwnerCases() map[string]ownerCase {
	cases := map[string]ownerCase{}
	add := func(route, body string, p probe) {
		cases[route] = func(t *testing.T, owner caller) probe {
			create := func(route string) (operation, resource string) {
				made := decode[struct {
					Name     string
					Response struct{ Name string }
				}](t, owner.send(t, "POST /v1/"+route, `{"displayName": "hidden"}`), 200)
				return made.Name, made.Response.Name
			}
			_, engine := create("projects/p/locations/l/reasoningEngines")
			operation, sandbox := create(engine + "/sandboxEnvironments")
			snapshot := "none"
			if strings.Contains(route, "Snapshot") {
				_, snapshot = create(sandbox + ":snapshot")
			}
			line := strings.NewReplacer("{snapshot}", path.Base(snapshot), "{verb}", ":execute", "{project}", "p", "{location}", "l", "{engine}", path.Base(engine), "{sandbox}", path.Base(sandbox),
				"{operation}", path.Base(operation), "{unsupported...}", "other").Replace(route)
			if strings.HasPrefix(route, "POST") && strings.HasSuffix(route, "{sandbox}") {
				line += ":execute"
			} else if route[0] == '/' {
				line = "GET " + line
			}
			if strings.HasPrefix(route, "GET") && strings.HasSuffix(route, "Engines") {
				p.secret, line = engine, line+"?pageSize=1000"
			}
			p.send = func(c caller) reply { return c.send(t, line, body) }
			return p
		}
	}
	execute := fmt.Sprintf(`{"inputs": [{"mimeType": "application/json", "data": %q}]}`, base64.StdEncoding.EncodeToString([]byte(`{"code": ""}`)))
	for _, version := range []string{"/v1", "/v1beta1"} {
		add(version+"/{unsupported...}", "", probe{kind: unnamed, status: 400})
		for _, parent := range []string{"", "/projects/{project}/locations/{location}"} {
			engines := version + parent + "/reasoningEngines"
			engine := engines + "/{engine}"
			sandbox := engine + "/sandboxEnvironments/{sandbox}"
			add("POST "+engines, "", probe{kind: unnamed})
			add("GET "+engines, "", probe{kind: unnamed})
			snapshot := engine + "/sandboxEnvironmentSnapshots/{snapshot}"
			for _, read := range []string{
				engine, engine + "/operations/{operation}", path.Dir(sandbox), sandbox, sandbox + "/operations/{operation}",
				path.Dir(snapshot), snapshot, snapshot + "/operations/{operation}",
			} {
				add("GET "+read, "", probe{secret: "hidden"})
			}
			add("DELETE "+engine, `{"force": true}`, probe{})
			add("POST "+engine+"/sandboxEnvironments", "", probe{})
			add("DELETE "+sandbox, "", probe{})
			add("POST "+sandbox, execute, probe{secret: "outputs"})
			add("POST "+sandbox+"/{verb}", execute, probe{secret: "outputs"})
			add("DELETE "+snapshot, "", probe{})
		}
	}
	cases["POST /token"] = func(t *testing.T, owner caller) probe {
		return probe{kind: tokenless, send: func(c caller) reply {
			return c.send(t, "POST /token", "grant_type=refresh_token&refresh_token="+owner.token, "Content-Type", "application/x-www-form-urlencoded")
		}}
	}
	return cases
}

// These requests share their routes with others, or name the owner's snapshot in their body.
func TestAnotherOwnerCannotPauseOrCopyThroughADoor(t *testing.T) {
	s := shared(t)
	ours := tenant(t, s)
	owner := ours.as("alice")
	create := func(c caller, route string) string {
		return decode[struct{ Response struct{ Name string } }](t, c.send(t, "POST /v1/"+route, "{}"), 200).Response.Name
	}
	sandbox := create(owner, create(owner, "reasoningEngines")+"/sandboxEnvironments")
	snapshot, e2b := create(owner, sandbox+":snapshot"), owner.e2bSandbox(t).SandboxID
	template := decode[struct{ SnapshotID string }](t, owner.send(t, "POST /sandboxes/"+e2b+"/snapshots", `{"name": "hidden"}`), 201).SnapshotID
	for _, c := range []caller{ours.as("bob"), {s, s.NewToken(t, "--tenant", "strangers"), "alice"}, owner} {
		for _, got := range []reply{
			c.send(t, "POST /v1/"+sandbox+"/:pause", ""), c.send(t, "POST /v1/"+sandbox+"/:resume", ""), c.send(t, "POST /v1/"+sandbox+":snapshot", ""),
			c.send(t, "POST /v1/"+create(c, "reasoningEngines")+"/sandboxEnvironments", fmt.Sprintf(`{"sandboxEnvironmentSnapshot": %q}`, snapshot)),
			c.send(t, "POST /sandboxes", fmt.Sprintf(`{"templateID": %q}`, template)),
		} {
			if c == owner && got.status/100 != 2 || c != owner && got.status != 404 {
				t.Errorf("as %q: got %v", c.subject, got)
			}
		}
	}
}

type e2bSandbox struct{ SandboxID, EnvdAccessToken string }

func (c caller) e2bSandbox(t *testing.T) e2bSandbox {
	return decode[e2bSandbox](t, c.send(t, "POST /sandboxes", "{}"), 201)
}

func e2bOwnerCases() map[string]ownerCase {
	cases := e2bInsideOwnerCases()
	add := func(route, body string, p probe) {
		cases[route] = func(t *testing.T, owner caller) probe {
			id, snapshot := owner.e2bSandbox(t).SandboxID, ""
			if strings.Contains(route+p.secret, "{snapshot}") {
				snapshot = decode[struct{ SnapshotID string }](t, owner.send(t, "POST /sandboxes/"+id+"/snapshots", "{}"), 201).SnapshotID
			}
			fill := strings.NewReplacer("{id}", id, "{snapshot}", snapshot, "{unsupported...}", "other").Replace
			line := fill(route)
			if route[0] == '/' {
				line = "POST " + line
			}
			p.secret, p.send = fill(p.secret), func(c caller) reply { return c.send(t, line, body) }
			return p
		}
	}
	for _, sandboxes := range []string{"/sandboxes", "/v2/sandboxes"} {
		add("POST "+sandboxes, "{}", probe{kind: unnamed})
		add("GET "+sandboxes, "", probe{kind: unnamed, secret: "{id}"})
		add("GET "+sandboxes+"/{id}", "", probe{secret: "{id}"})
		add("DELETE "+sandboxes+"/{id}", "", probe{})
		add("GET "+sandboxes+"/{id}/metrics", "", probe{secret: "memUsed"})
		add("POST "+sandboxes+"/{id}/connect", "{}", probe{secret: "envdAccessToken"})
		add("POST "+sandboxes+"/{id}/timeout", `{"timeout": 900}`, probe{})
		add("POST "+sandboxes+"/{id}/pause", "{}", probe{})
		add("POST "+sandboxes+"/{id}/fork", "{}", probe{secret: "envdAccessToken"})
		add("POST "+sandboxes+"/{id}/snapshots", "{}", probe{secret: "snapshotID"})
		add(sandboxes+"/{id}/{unsupported...}", "", probe{status: 400})
	}
	add("GET /snapshots", "", probe{kind: unnamed, secret: "{snapshot}"})
	add("DELETE /templates/{snapshot}", "", probe{})
	for _, family := range []string{"/templates", "/v2/templates", "/v3/templates", "/snapshots", "/volumes", "/secrets"} {
		add(family, "", probe{kind: unnamed, status: 400})
		add(family+"/{unsupported...}", "", probe{kind: unnamed, status: 400})
	}
	return cases
}

func connectFrame(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

// e2bInsideOwnerCases are for the routes that take a sandbox's access token. A
// stranger has one of its own, and knows all of the owner's but the secret.
func e2bInsideOwnerCases() map[string]ownerCase {
	cases, theirs := map[string]ownerCase{}, map[caller]string{}
	add := func(route, body string, p probe) {
		cases[route] = func(t *testing.T, owner caller) probe {
			box := owner.e2bSandbox(t)
			line := strings.NewReplacer("{context}", "default", "{unsupported}", "Other").Replace(route) + "?path=hidden"
			send := func(c caller, line, body, token string) reply {
				return c.send(t, line, body, "E2b-Sandbox-Id", box.SandboxID, "X-Access-Token", token)
			}
			owner.put(t, box.SandboxID, "hidden", "hidden")
			if strings.Contains(body, "tagged") {
				start := connectFrame(`{"process": {"cmd": "sleep", "args": ["300"]}, "tag": "tagged", "stdin": true}`)
				started := testkit.Must(web.Do(owner.request(t, "POST /process.Process/Start", strings.NewReader(start), "X-Access-Token", box.EnvdAccessToken)))
				started.Body.Close()
			}
			t.Cleanup(func() { _ = owner.client().DeleteSandbox(context.Background(), box.SandboxID) })
			p.refusal, p.send = 401, func(c caller) reply {
				if c == owner {
					return send(c, line, body, box.EnvdAccessToken)
				}
				if c.token == "" {
					return send(c, line, body, "")
				}
				if theirs[c] == "" {
					theirs[c] = c.e2bSandbox(t).EnvdAccessToken
				}
				if got := send(c, line, body, theirs[c]); got.status != 401 {
					return got
				}
				if got := send(c, line, body, box.SandboxID+theirs[c][len(box.SandboxID):]); got.status != 502 { // as for one that has ended
					return got
				}
				return send(caller{server: c.server}, line, body, strings.TrimSuffix(box.EnvdAccessToken, path.Ext(box.EnvdAccessToken))+path.Ext(theirs[c]))
			}
			return p
		}
	}
	add("GET /health", "", probe{})
	add("POST /execute", `{"code": "print(open('hidden').read())"}`, probe{secret: "hidden"})
	add("GET /contexts", "", probe{})
	add("POST /contexts", "{}", probe{})
	add("POST /contexts/{context}/restart", "", probe{})
	add("DELETE /contexts/{context}", "", probe{})
	add("GET /files", "", probe{secret: "hidden"})
	add("POST /files", "new", probe{})
	const file, command = "POST /filesystem.Filesystem/", "POST /process.Process/"
	add(file+"Stat", `{"path": "hidden"}`, probe{secret: "hidden"})
	add(file+"ListDir", `{"path": "."}`, probe{secret: "hidden"})
	add(file+"MakeDir", `{"path": "new"}`, probe{})
	add(file+"Move", `{"source": "hidden", "destination": "new"}`, probe{})
	add(file+"Remove", `{"path": "hidden"}`, probe{})
	add(file+"WatchDir", connectFrame(`{"path": "hidden"}`), probe{status: 400, secret: "not a folder"}) // a watch would keep the reply open
	add(file+"CreateWatcher", `{"path": "."}`, probe{secret: "watcherId"})
	add(file+"GetWatcherEvents", `{"watcherId": "absent"}`, probe{status: 404})
	add(file+"RemoveWatcher", `{"watcherId": "absent"}`, probe{status: 404})
	add(file+"{unsupported}", "{}", probe{status: 400})
	add(command+"Start", connectFrame(`{"process": {"cmd": "cat", "args": ["hidden"]}}`), probe{secret: "aGlkZGVu"})
	add(command+"Connect", connectFrame(`{"process": {"pid": 99999}}`), probe{status: 404}) // one that runs would keep the reply open
	add(command+"List", `{"tag": "tagged"}`, probe{secret: "tagged"})
	add(command+"SendInput", `{"process": {"tag": "tagged"}, "input": {"stdin": "aGk="}}`, probe{})
	add(command+"Update", `{"process": {"tag": "tagged"}, "pty": {"size": {"cols": 9, "rows": 9}}}`, probe{status: 400, secret: "no terminal"})
	add(command+"CloseStdin", `{"process": {"tag": "tagged"}}`, probe{})
	add(command+"SendSignal", `{"process": {"tag": "tagged"}, "signal": "SIGNAL_SIGKILL"}`, probe{})
	add(command+"{unsupported}", "{}", probe{status: 400})
	return cases
}

func mcpAndFusionOwnerCases() map[string]ownerCase {
	cases := map[string]ownerCase{"/mcp": func(t *testing.T, owner caller) probe {
		sandbox := owner.sandbox(t, memory)
		owner.put(t, sandbox, "hidden", "hidden")
		call := func(c caller, tool, arguments string) reply {
			return c.send(t, "POST /mcp", fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": {%s}}}`, tool, arguments),
				"Content-Type", "application/json", "Accept", "application/json, text/event-stream")
		}
		check := func(c caller, tool, arguments string) {
			got := call(c, tool, arguments)
			if c == owner && strings.Contains(got.body, "isError") || c != owner && c.token != "" && !strings.Contains(got.body, client.CodeNotFound) {
				t.Errorf("%s as %q: got %v", tool, c.subject, got)
			}
		}
		// A list has the sandbox's id in its snapshot's line too.
		snapshot := testkit.Must(owner.client().CreateSnapshot(t.Context(), sandbox, client.SnapshotRequest{})).ID
		process := fmt.Sprintf(`, "process_id": %q`, owner.shell(t, sandbox, "cat").ID)
		return probe{kind: unnamed, secret: sandbox, send: func(c caller) reply {
			list := call(c, "list_sandboxes", "")
			for _, tool := range [][2]string{
				{"execute_code", `, "code": "1"`}, {"list_files", ""}, {"read_file", `, "path": "hidden"`},
				{"write_file", `, "path": "new", "content": ""`}, {"delete_file", `, "path": "hidden"`},
				{"run_command", `, "command": "true"`}, {"list_commands", ""}, {"read_command", process}, {"stop_command", process},
				{"pause_sandbox", ""}, {"fork_sandbox", ""}, {"create_snapshot", ""}, {"delete_sandbox", ""},
			} {
				check(c, tool[0], fmt.Sprintf(`"sandbox_id": %q%s`, sandbox, tool[1]))
			}
			for _, tool := range []string{"create_sandbox", "delete_snapshot"} {
				check(c, tool, fmt.Sprintf(`"snapshot_id": %q`, snapshot))
			}
			return list
		}}
	}}
	for _, prefix := range []string{"", "/fusion/{token}"} {
		for route, kind := range map[string]probeKind{"POST " + prefix + "/run_code": unnamed, "POST " + prefix + "/run_jupyter": unnamed, "GET " + prefix + "/v1/ping": tokenless} {
			cases[route] = func(t *testing.T, _ caller) probe {
				return probe{kind: kind, send: func(c caller) reply {
					return c.send(t, strings.Replace(route, "{token}", cmp.Or(c.token, "none"), 1), `{"code": "", "cells": []}`)
				}}
			}
		}
	}
	return cases
}
