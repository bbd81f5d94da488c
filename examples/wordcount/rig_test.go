package main

import (
	"fmt"
	"go/build"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

func TestMain(m *testing.M) {
	switch {
	case !testcluster.IsChild():
		os.Exit(m.Run())
	case os.Args[1] == "server":
		join := os.Args[4:]
		node, err := cluster.Open(cluster.Config{DataDir: os.Args[2], Bind: os.Args[3], Join: join, Expect: len(join), SilentLostAfter: 2 * time.Second})
		if err != nil {
			log.Fatal(err)
		}
		<-node.Done()
	default:
		main()
	}
}

// rig is three servers and some workers, all processes. The driver reaches each worker through a proxy, which notes
// every task and can hold it: a task that is held stands for one that takes long.
type rig struct {
	t       *testing.T
	servers []string
	nodes   []*testcluster.Process
	client  *client.Client
	workers []*testcluster.Process
	proxies []string
	inputs  []string
	out     string

	mu      sync.Mutex
	started []task
	holds   func(task) bool
}

type task struct {
	driver.Attempt
	stage  string
	worker int
}

func hostOf(worker int) string { return fmt.Sprint("w", worker) }

func isReduce(t task) bool { return t.stage == "reduce" }
func isCopy(t task) bool   { return t.stage == "copy" }
func isAny(task) bool      { return true }

func newRig(t *testing.T, workers int, agents bool, notice time.Duration) *rig {
	r := &rig{t: t, servers: testcluster.Addresses(t, 3), out: t.TempDir(), holds: isAny}
	sources, err := filepath.Glob(filepath.Join(build.Default.GOROOT, "src", "net", "http", "*.go"))
	require.NoError(t, err)
	r.inputs = sources[:36]
	for _, address := range r.servers {
		r.nodes = append(r.nodes, testcluster.Start(t, "", nil, append([]string{"server", t.TempDir(), address}, r.servers...)...))
	}
	r.client = testcluster.Client(t, r.servers...)
	for i, address := range testcluster.Addresses(t, workers) {
		r.workers = append(r.workers, testcluster.Start(t, "", []string{"TMPDIR=" + t.TempDir()}, "worker", "-servers", strings.Join(r.servers, ","),
			"-host", hostOf(i), "-listen", address, "-notice", notice.String(), fmt.Sprint("-no-agent=", !agents)))
		r.proxies = append(r.proxies, hostOf(i)+"="+r.proxy(i, address))
	}
	for i, worker := range r.workers {
		if worker.WaitForText("listening"); agents {
			r.await(i, gavelv1.HostState_HOST_STATE_ACTIVE)
		}
	}
	return r
}

func (r *rig) proxy(worker int, address string) string {
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	forward.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		t := task{worker: worker}
		_, err := fmt.Sscanf(strings.ReplaceAll(request.URL.Path, "/", " "), "%s p%d-e%d-s%d-n%d", &t.stage, &t.Partition, &t.Epoch, &t.StageAttempt, &t.Number)
		body, cut := io.ReadAll(request.Body) // Only then does the request's context end with its connection.
		if err != nil || cut != nil {
			panic(http.ErrAbortHandler)
		}
		request.Body = io.NopCloser(strings.NewReader(string(body)))
		r.mu.Lock()
		r.started = append(r.started, t)
		r.mu.Unlock()
		for r.held(t) && request.Context().Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		forward.ServeHTTP(reply, request)
	}))
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (r *rig) held(t task) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds != nil && r.holds(t)
}

// hold holds the tasks that match, and lets all others go on.
func (r *rig) hold(which func(task) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds = which
}

func (r *rig) tasks(which func(task) bool) []task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.started), func(t task) bool { return !which(t) })
}

func (r *rig) awaitTasks(count int, which func(task) bool) {
	r.t.Helper()
	testcluster.WaitFor(r.t, "tasks to start", func() bool { return len(r.tasks(which)) >= count })
}

func (r *rig) await(worker int, state gavelv1.HostState) {
	r.t.Helper()
	testcluster.AwaitHost(r.t, r.client, hostOf(worker), func(h *gavelv1.Host) bool { return h.GetState() == state })
}

func (r *rig) startDriver() *testcluster.Process {
	args := []string{"driver", "-servers", strings.Join(r.servers, ","), "-workers", strings.Join(r.proxies, ","), "-out", r.out}
	return testcluster.Start(r.t, "", nil, append(args, r.inputs...)...)
}

// leave stops workers together, as a cloud does, and waits until they have gone.
func (r *rig) leave(workers ...int) {
	for _, i := range workers {
		r.workers[i].Signal(syscall.SIGTERM)
	}
	for _, i := range workers {
		require.Zero(r.t, r.workers[i].Wait())
	}
}

// winnersOn lists the map partitions whose output is on a worker.
func (r *rig) winnersOn(worker int) (partitions []int) {
	stage, err := r.client.GetWholeStage(testcluster.Context(r.t), &gavelv1.GetStageRequest{Job: "wordcount", Stage: "map"})
	require.NoError(r.t, err)
	for _, slot := range stage.GetSlots() {
		if slot.GetHost() == hostOf(worker) {
			partitions = append(partitions, int(slot.GetPartition()))
		}
	}
	return partitions
}

// finish lets the job end, and compares its counts with a plain loop's.
func (r *rig) finish(job *testcluster.Process) (recoveryRounds, failedFetches int) {
	r.t.Helper()
	r.hold(nil)
	require.Zero(r.t, job.Wait())
	counts := map[string]int{}
	for _, input := range r.inputs {
		text, err := os.ReadFile(input)
		require.NoError(r.t, err)
		for word := range strings.FieldsSeq(string(text)) {
			counts[word]++
		}
	}
	var want, got []string
	for word, count := range counts {
		want = append(want, fmt.Sprintln(word, count))
	}
	for name, content := range testcluster.ReadFiles(r.t, r.out) {
		if name != driver.SuccessFile {
			got = slices.AppendSeq(got, strings.Lines(content))
		}
	}
	slices.Sort(want)
	slices.Sort(got)
	require.Greater(r.t, len(want), 10_000)
	require.True(r.t, slices.Equal(want, got), "the counts differ from a plain loop's")

	for _, t := range r.tasks(isReduce) {
		recoveryRounds = max(recoveryRounds, t.StageAttempt)
	}
	failedFetches = strings.Count(job.Stderr(), "a fetch failed")
	r.t.Logf("recovery rounds: %d, failed fetches: %d, map tasks: %d for %d inputs",
		recoveryRounds, failedFetches, len(r.tasks(isAny))-len(r.tasks(isReduce))-len(r.tasks(isCopy)), len(r.inputs))
	return recoveryRounds, failedFetches
}
