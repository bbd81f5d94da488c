package leftovers

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/testcluster"
)

// site is a cluster and a location, in which tests lay out what the Spark jar would.
type site struct {
	t        *testing.T
	ctx      context.Context
	node     *cluster.Node
	dataDir  string
	location string
	put      func(files map[string]string)
	options  Options
}

func newSite(t *testing.T) *site {
	t.Parallel()
	location, err := Resolve(testcluster.MemoryDir(t))
	require.NoError(t, err)
	s := &site{t: t, ctx: testcluster.Context(t), dataDir: testcluster.MemoryDir(t), location: location}
	s.put = func(files map[string]string) { testcluster.WriteFiles(t, location, files) }
	s.open()
	return s
}

func (s *site) open() {
	s.node = testcluster.Open(s.t, cluster.Config{DataDir: s.dataDir})
	s.options.Servers = &Cluster{Client: s.node.Client(), Patience: testcluster.Patience}
}

func (s *site) clean(remove bool) []Item {
	s.t.Helper()
	options := s.options
	options.Remove = remove
	items, err := Clean(s.ctx, s.location, options)
	require.NoError(s.t, err)
	return items
}

// requireStates checks the states in a dry run, and then checks that a real run removes exactly the unneeded items. Each
// state is "KIND STATE".
func (s *site) requireStates(want ...string) {
	s.t.Helper()
	for _, remove := range []bool{false, true} {
		items := s.clean(remove)
		var got []string
		for _, item := range items {
			if item.State == Removed && remove {
				item.State = Unneeded
			}
			got = append(got, fmt.Sprint(item.Kind, " ", item.State))
		}
		require.ElementsMatch(s.t, want, got, "%+v", items)
	}
	for _, item := range s.clean(false) {
		require.NotEqual(s.t, Unneeded, item.State, item)
	}
}

// files has every name in a local location, with the content of each file.
func (s *site) files() map[string]string {
	files := map[string]string{}
	require.NoError(s.t, fs.WalkDir(os.DirFS(s.location), ".", func(name string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(filepath.Join(s.location, name))
		files[name] = string(content)
		return err
	}))
	return files
}

// write is a Spark write to "out", with its stage open and its lease live.
type write struct {
	*site
	*gavelv1.Writer
	epoch uint64
	tag   string
}

func (s *site) begin(job string) *write {
	c := s.node.Client()
	lease, err := c.AcquireJob(s.ctx, &gavelv1.AcquireJobRequest{Job: job, Driver: "driver", Ttl: durationpb.New(time.Hour)})
	require.NoError(s.t, err)
	_, err = c.StartStage(s.ctx, &gavelv1.StartStageRequest{Job: job, Epoch: lease.GetEpoch(), Stage: "write-0"})
	require.NoError(s.t, err)
	w := &write{site: s, epoch: lease.GetEpoch(), Writer: &gavelv1.Writer{Cluster: c.ClusterID(), Job: job, RunId: lease.GetRunId(), Stage: "write-0"}}
	w.tag = tagOf(w.Writer)
	return w
}

func (w *write) json() string {
	return fmt.Sprintf(`{"cluster":%q,"job":%q,"runId":%d,"stage":%q}`, w.Cluster, w.Job, w.RunId, w.Stage)
}

func (w *write) stageWithoutOwner() *write {
	w.put(map[string]string{".gavel-" + w.tag + "/1-0-0/part-00000": "rows", "shuffles/.gavel-shuffles-" + w.tag + "/shuffle-1/1-0": "blocks"})
	return w
}

func (w *write) stage() *write {
	w.put(map[string]string{
		".gavel-" + w.tag + "/_owner":                   `{"writer":` + w.json() + `,"output":"out","format":2}`,
		"shuffles/.gavel-shuffles-" + w.tag + "/_owner": `{"writer":` + w.json() + `,"output":null,"format":2}`,
	})
	return w.stageWithoutOwner()
}

func entryFile(number int) string {
	return fmt.Sprintf(".gavel-log-out/_entries/_%d/_entry", 9_999_999_999-number)
}

func (w *write) log(number int, kind, more string) *write {
	w.put(map[string]string{entryFile(number): fmt.Sprintf(`{"format":2,"kind":"LOG_ENTRY_KIND_%s","writer":%s,"nonce":"ab"%s}`, kind, w.json(), more)})
	return w
}

// prepare leaves what a driver has just before it appends a publish.
func (w *write) prepare(number int) *write {
	w.put(map[string]string{fmt.Sprintf(".gavel-log-out/_work/_%d-ab/_changes", number): "{}", "out/.gavel-publishing-" + w.tag: ""})
	return w
}

func (w *write) must(_ any, err error) *write {
	w.t.Helper()
	require.NoError(w.t, err)
	return w
}

func (w *write) seal() *write {
	return w.must(w.node.Client().SealStage(w.ctx, &gavelv1.SealStageRequest{Job: w.Job, Epoch: w.epoch, Stage: w.Stage}))
}

func (w *write) end() *write {
	return w.must(w.node.Client().EndStage(w.ctx, &gavelv1.EndStageRequest{Job: w.Job, Epoch: w.epoch, Stage: w.Stage}))
}

func (w *write) abort() {
	w.must(w.node.Client().AbortStage(w.ctx, &gavelv1.AbortStageRequest{Job: w.Job, Epoch: w.epoch, Stage: w.Stage}))
}

func (w *write) release() *write {
	return w.must(w.node.Client().ReleaseJob(w.ctx, &gavelv1.ReleaseJobRequest{Job: w.Job, Epoch: w.epoch}))
}

func (w *write) delete() *write {
	return w.release().must(w.node.Client().DeleteJob(w.ctx, &gavelv1.DeleteJobRequest{Job: w.Job, RunId: w.RunId}))
}

// afterEachCall gives a client that lets a test act between the cluster's answer and its caller.
func (s *site) afterEachCall(do func(*gavelv1.Call)) *client.Client {
	c := client.InProcess(delayed{s.node.Client(), do})
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}

type delayed struct {
	*client.Client
	after func(*gavelv1.Call)
}

func (d delayed) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	if fsm.Wait(calls[0]) > 0 { // A paused driver hears of no takeover.
		<-ctx.Done()
		return nil, ctx.Err()
	}
	reply, err := d.Client.Batch(ctx, &gavelv1.BatchRequest{Calls: calls})
	for _, call := range calls {
		d.after(call)
	}
	return reply.GetResults(), err
}
