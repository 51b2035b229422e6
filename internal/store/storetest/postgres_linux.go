package storetest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sealbox-dev/sealbox/internal/testkit"
)

const nobody = 65534

// Postgres is a real PostgreSQL server that listens only on a Unix socket.
type Postgres struct {
	programs, dir string
	process       *exec.Cmd
	exited        <-chan struct{}
	databases     atomic.Int64
}

// StartPostgres starts a server that lasts until testkit.Main ends.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(found) == 0 {
		found = []string{testkit.Need(t, "initdb")}
	}
	dir, err := os.MkdirTemp(testkit.Dir(), "pg")
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	if err != nil {
		t.Fatal(err)
	}
	p := &Postgres{programs: filepath.Dir(found[len(found)-1]), dir: dir}
	if out, err := p.command("initdb", "--no-sync", "--username=sealbox", "--auth=trust", "--encoding=UTF8", "--no-locale").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	testkit.AtExit(p.Stop)
	p.Start(t)
	return p
}

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.programs, program), append([]string{"-D", filepath.Join(p.dir, "data")}, args...)...)
	cmd.Dir = p.dir
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	if os.Geteuid() == 0 { // which PostgreSQL refuses to be
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

// Start starts the server again after Stop, and waits until it answers.
func (p *Postgres) Start(t testing.TB) {
	t.Helper()
	p.process = p.command("postgres", "-k", p.dir, "-p", "5432", "-c", "listen_addresses=", "-c", "fsync=off", "-c", "shared_buffers=16MB")
	var err error
	if p.exited, err = testkit.StartChild(p.process, syscall.SIGQUIT); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, func() error { return p.exec("SELECT 1") })
}

// Stop ends the server as a crash would.
func (p *Postgres) Stop() {
	if p.process != nil && p.process.Process != nil {
		_ = p.process.Process.Signal(syscall.SIGQUIT)
		<-p.exited
		p.process = nil
	}
}

// NewDatabase returns the URL of an empty database.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	schema := fmt.Sprint("test", p.databases.Add(1)) // is as good as a database, and far quicker to make
	if err := p.exec("CREATE SCHEMA " + schema); err != nil {
		t.Fatal(err)
	}
	return p.url() + "&search_path=" + schema
}

func (p *Postgres) url() string {
	return "postgres:///postgres?user=sealbox&port=5432&host=" + url.QueryEscape(p.dir)
}

func (p *Postgres) exec(statement string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, p.url())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}
