// Package testkit is what the tests of several packages share.
package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// Main is the TestMain of a package that calls Binary or Dir.
func Main(m *testing.M) {
	code := m.Run()
	for i := len(atExit) - 1; i >= 0; i-- {
		atExit[i]()
	}
	os.Exit(code)
}

var (
	atExitMu sync.Mutex
	atExit   []func()
)

// AtExit has Main call f after the last test. It is for what tests share.
func AtExit(f func()) {
	atExitMu.Lock()
	defer atExitMu.Unlock()
	atExit = append(atExit, f)
}

// Dir returns a folder that every user can enter and that lasts for all tests.
var Dir = sync.OnceValue(func() string {
	dir, err := os.MkdirTemp("", "sealbox-test-")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		panic(err)
	}
	AtExit(func() { _ = os.RemoveAll(dir) })
	return dir
})

// Must returns a value that the test cannot go on without.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test at an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Thorough says whether tests that have a long form should run it, as .ci/slow asks.
func Thorough() bool { return os.Getenv("SEALBOX_TEST_THOROUGH") != "" }

// Missing skips a test for want of something, or fails it in CI.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must run this test: "+format, args...)
	}
	t.Skipf(format, args...)
}

// Need returns the path of a program that the test cannot do without.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, "%s is not on PATH", program)
	}
	return path
}

// Python returns a plain Python that an ordinary user can run too.
func Python(t testing.TB) string {
	t.Helper()
	if _, err := os.Stat("/usr/bin/python3"); err == nil {
		return "/usr/bin/python3"
	}
	return Need(t, "python3")
}

// DataPython returns a Python that has numpy, pandas and matplotlib.
func DataPython(t testing.TB) string {
	t.Helper()
	python := os.Getenv("SEALBOX_TEST_DATA_PYTHON")
	if python == "" {
		Missing(t, "SEALBOX_TEST_DATA_PYTHON does not name a Python with numpy, pandas and matplotlib")
	}
	return python
}

// Root returns the top folder of the checkout.
var Root = sync.OnceValue(func() string {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic("testkit: no go.mod above " + startDir)
})

// A test may change folder before it asks for Root.
var startDir, _ = os.Getwd()

var build = sync.OnceValues(func() (string, error) {
	if built := os.Getenv("SEALBOX_TEST_BINARY"); built != "" {
		return built, nil
	}
	binary := filepath.Join(Dir(), "sealbox")
	// Without debug data the link takes half the time.
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/sealbox")
	cmd.Dir = Root()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building sealbox: %w\n%s", err, out)
	}
	return binary, nil
})

// Binary returns the path of a release build of this checkout, or of the one
// that SEALBOX_TEST_BINARY names.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// Eventually waits until check returns nil, and fails with its last error if
// it has not within three minutes.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(pause)
	}
}
