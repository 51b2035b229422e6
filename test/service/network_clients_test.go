package service

import (
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/store/storetest"
	"github.com/sealbox-dev/sealbox/internal/testkit"
)

// postgresOnLoopback returns the address of a real server.
func postgresOnLoopback(t *testing.T) string {
	socket := testkit.Must(url.Parse(storetest.StartPostgres(t).NewDatabase(t))).Query().Get("host") + "/.s.PGSQL.5432"
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			database := testkit.Must(net.Dial("unix", socket))
			go func() { _, _ = io.Copy(database, conn); database.Close() }()
			go func() { _, _ = io.Copy(conn, database); conn.Close() }()
		}
	}()
	return listener.Addr().String()
}

func TestLibrariesNeedNoSetting(t *testing.T) {
	if !testkit.Thorough() {
		t.Skip("it starts a database and two servers")
	}
	const code = `
import asyncio, ssl, urllib.request
import aiohttp, certifi, httpx, psycopg, requests
URL = "https://api.test/"
async def many():
    async with aiohttp.ClientSession() as session:
        async def one():
            return await (await session.get(URL)).text()
        return set(await asyncio.gather(*(one() for _ in range(50))))
print(requests.get(URL).text, httpx.get(URL, trust_env=False).text, *asyncio.run(many()), sep=", ")
print(urllib.request.urlopen(URL, context=ssl.create_default_context(cafile=certifi.where())).read())
print(psycopg.connect("host=db.test user=sealbox dbname=postgres").execute("SELECT 6 * 7").fetchone())
`
	python := os.Getenv("SEALBOX_TEST_CLIENTS_PYTHON")
	if python == "" {
		testkit.Missing(t, "set SEALBOX_TEST_CLIENTS_PYTHON to a Python with the clients that .ci/install names")
	}
	database := postgresOnLoopback(t)
	testkit.OnEachBackend(t, func(t *testing.T, backend string) {
		options := networkOptions(backend)
		options.Python, options.Args = python, append([]string{"--allow", "db.test:5432", "--resolve", "db.test:5432=" + database}, options.Args...)
		options.Rootless = backend == "namespaces"
		s := testkit.StartServer(t, options)
		setSecret(t, s)
		run := callerOf(s).try(t, "", client.Request{Code: code, Network: client.Network{Allow: []string{"api.test", "db.test:5432"}, Secrets: []string{"key"}}, Limits: patient})
		wantRun(t, run, "api.test true, api.test true, api.test true\nb'api.test true'\n(42,)\n", "+api.test:443 +db.test:5432")
	})
}

func TestAModelIsToldWhatItMayReachAndWhatWasRefused(t *testing.T) {
	t.Parallel()
	s := shared(t)
	flags := append([]string{"--python", testkit.Python(t)}, testkit.EchoFlags()...)
	const code = fetcher + "print(get('http://echo.test/'), get('http://other.test/'))"
	const refusal = `"other.test" is not an allowed host`
	if out, err := s.Command(append([]string{"run", "-c", code}, flags...)...).CombinedOutput(); err != nil || string(out) != "key= gaierror\nsealbox: "+refusal+"\n" {
		t.Errorf("run: %v: %s", err, out)
	}

	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: s.Command(append([]string{"mcp"}, flags...)...)}, nil)
	testkit.Check(t, err)
	defer session.Close()
	if about := testkit.Must(session.ListTools(t.Context(), nil)).Tools[0].Description; !strings.Contains(about, "echo.test") || strings.Contains(about, "no network") {
		t.Errorf("the tool is described as %q", about)
	}
	for _, call := range []sdk.CallToolParams{
		{Name: "execute_code", Arguments: map[string]any{"code": code}},
		{Name: "execute_code", Arguments: map[string]any{"code": code, "fresh": true}},
		{Name: "run_command", Arguments: map[string]any{"command": "python3 - <<'END'" + code + "\nEND"}},
	} {
		text := testkit.Must(session.CallTool(t.Context(), &call)).Content[0].(*sdk.TextContent).Text
		if !strings.Contains(text, "key= gaierror") || !strings.Contains(text, refusal) {
			t.Errorf("%s: %s", call.Name, text)
		}
	}
}
