//go:build cluster && linux

package cluster_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	corev1 "k8s.io/api/core/v1"

	"github.com/sealbox-dev/sealbox/client"
)

// counter reads a file of a cgroup below the cluster's own.
func counter(t *testing.T, cgroup, file string) int64 {
	t.Helper()
	controller, _, _ := strings.Cut(file, ".")
	text, err := os.ReadFile("/sys/fs/cgroup/" + controller + cgroup + "/" + file)
	if err != nil {
		t.Fatal(err)
	}
	number, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return number
}

func cgroupOf(pod corev1.Pod) string { return "/kubepods/burstable/pod" + string(pod.UID) }

// cpuMeter returns a function that says how much CPU time each part has used so far.
func cpuMeter(t *testing.T) func() (servers, database, boxes, kubernetes float64) {
	both, postgres := replicas(t), pods(t, serverNamespace, "sealbox-postgres")[0]
	ms := func(cgroup string) float64 { return float64(counter(t, cgroup, "cpuacct.usage")) / 1e6 }
	return func() (servers, database, boxes, kubernetes float64) {
		var own syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own)
		servers, database = ms(cgroupOf(both[0]))+ms(cgroupOf(both[1])), ms(cgroupOf(postgres))
		return servers, database, ms("/kubepods") - servers - database, ms("") - ms("/kubepods") - float64(own.Utime.Nano()+own.Stime.Nano())/1e6
	}
}

// settle waits until no box Pod is starting or ending.
func settle(t *testing.T) (all []corev1.Pod) {
	await(t, func() error {
		if all = boxes(t); slices.ContainsFunc(all, notReady) {
			return errors.New("box Pods are still starting or ending")
		}
		return nil
	})
	return all
}

// measure logs what `print(1)` costs, each of so many callers sending it so many times.
func measure(t *testing.T, what string, c *client.Client, sandbox string, callers, calls int) {
	meter := cpuMeter(t)
	times := make([]time.Duration, callers*calls)
	s, d, b, k := meter()
	start := time.Now()
	var running sync.WaitGroup
	for own := range slices.Chunk(times, calls) {
		running.Go(func() {
			for i := range own {
				sent := time.Now()
				result, err := c.Do(t.Context(), client.Request{Code: "print(1)"}, client.Call{Sandbox: sandbox})
				if own[i] = time.Since(sent); err != nil || result.Stdout != "1\n" {
					t.Errorf("%s: got %s", what, outcome(result, err))
					return
				}
			}
		})
	}
	running.Wait()
	took, n := time.Since(start), float64(len(times))
	s2, d2, b2, k2 := meter()
	slices.Sort(times)
	t.Logf("%s, %d callers: median %v, %.1f a second; CPU ms a call: servers %.2f, PostgreSQL %.2f, boxes %.2f, Kubernetes %.2f",
		what, callers, times[len(times)/2].Round(10*time.Microsecond), n/took.Seconds(), (s2-s)/n, (d2-d)/n, (b2-b)/n, (k2-k)/n)
}

func (r *release) plainCost(t *testing.T) {
	c := r.replica(t, replicas(t)[0])
	settle(t)
	time.Sleep(2 * time.Second) // for the warm Pods' Pythons to start
	warm := settle(t)[0]
	t.Logf("a warm Pod holds %d MiB", counter(t, cgroupOf(warm), "memory.usage_in_bytes")>>20)
	measure(t, "one-shots", c, "", 4, 8)
	settle(t)
	r.keptCost(t)
}

func (r *release) keptCost(t *testing.T) {
	both := replicas(t)
	holder, other := r.replica(t, both[0]), r.replica(t, both[1])
	sandbox := open(t, holder, client.StateMemory)
	defer holder.DeleteSandbox(t.Context(), sandbox) //nolint:errcheck // it expires
	expect(t, holder, sandbox, "", "")
	settle(t)
	measure(t, "memory calls", holder, sandbox, 1, 300)
	measure(t, "forwarded memory calls", other, sandbox, 1, 300)
}

func (r *release) sharedCost(t *testing.T) {
	c := r.replica(t, replicas(t)[0])
	expect(t, c, "", "", "")
	settle(t)
	measure(t, "one-shots", c, "", 1, 500)
	const callers, calls = 16, 150
	size, log := databaseBytes(t)
	measure(t, "one-shots", c, "", callers, calls)
	size2, log2 := databaseBytes(t)
	t.Logf("a call adds %d bytes to the database, and %d to its write-ahead log", (size2-size)/(callers*calls), (log2-log)/(callers*calls))
	r.keptCost(t)
}

func databaseBytes(t *testing.T) (size, log int64) {
	password, _ := base64.StdEncoding.DecodeString(kubectl(t, "get", "secret/sealbox-postgres", "-o", "jsonpath={.data.password}"))
	address := pods(t, serverNamespace, "sealbox-postgres")[0].Status.PodIP
	conn, err := pgx.Connect(t.Context(), fmt.Sprintf("postgres://sealbox:%s@%s/postgres", password, address))
	if err == nil {
		defer conn.Close(t.Context())
		err = conn.QueryRow(t.Context(), `SELECT pg_database_size('postgres'), (pg_current_wal_lsn() - '0/0')::bigint`).Scan(&size, &log)
	}
	if err != nil {
		t.Fatal(err)
	}
	return size, log
}
