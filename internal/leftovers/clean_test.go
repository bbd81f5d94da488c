package leftovers

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

const stagedMarker = `,"marker":{"name":"_SUCCESS","size":0,"attempt":"mark-ab"}`

func TestWhatASparkWriteLeftIsJudgedByItsStageAndItsLog(t *testing.T) {
	for name, test := range map[string]struct {
		leave func(w *write)
		want  string
	}{
		"running":   {func(w *write) { w.stage() }, "staging live, shuffles live"},
		"released":  {func(w *write) { w.stage().release() }, "staging resumable, shuffles resumable"},
		"sealed":    {func(w *write) { w.stage().seal().release() }, "staging publishing, shuffles publishing"},
		"published": {func(w *write) { w.stage().seal().end() }, "staging unneeded, shuffles unneeded"},
		"ended":     {func(w *write) { w.stage().end() }, "staging unneeded, shuffles unneeded"},
		"aborted":   {func(w *write) { w.stage().seal().abort() }, "staging unneeded, shuffles unneeded"},
		"deleted":   {func(w *write) { w.stage().delete() }, "staging unneeded, shuffles unneeded"},
		"deleted, and its name is running again": {
			func(w *write) { w.stage().delete().begin(w.Job).stage() }, "staging unneeded, shuffles unneeded, staging live, shuffles live"},
		"deleted while it published": {
			func(w *write) { w.stage().prepare(1).log(1, "PUBLISH", "").delete() }, "staging publishing, witness publishing, log-work publishing, shuffles unneeded"},
		"aborted while it published": {
			func(w *write) { w.stage().log(1, "PUBLISH", "").abort() }, "staging publishing, shuffles unneeded"},
		"deleted with its marker staged": {func(w *write) {
			w.stage().log(1, "PUBLISH", "").log(2, "MARK", stagedMarker).delete().put(map[string]string{".gavel-" + w.tag + "/mark-ab/_SUCCESS": ""})
		}, "staging publishing, shuffles unneeded"},
		"deleted with its marker placed": {
			func(w *write) { w.stage().prepare(1).log(1, "PUBLISH", "").log(2, "MARK", stagedMarker).delete() }, "staging unneeded, witness unneeded, log-work unneeded, shuffles unneeded"},
		"deleted, and another job is publishing": {
			func(w *write) { w.stage().delete().begin("other").log(1, "PUBLISH", "") }, "staging unneeded, shuffles unneeded"},
		"deleted as it was to follow another's publish": {
			func(w *write) { w.stage().prepare(2).delete().begin("other").log(1, "PUBLISH", "") }, "staging publishing, witness publishing, log-work unknown, shuffles unneeded"},
		"deleted, with a damaged log": {
			func(w *write) { w.stage().delete().put(map[string]string{entryFile(1): "{"}) }, "staging failed, shuffles unneeded"},
		"of another cluster": {
			func(w *write) { w.delete().Cluster = "other"; w.tag = tagOf(w.Writer); w.stage() }, "staging unknown, shuffles unknown"},
		"of a cluster that was restored from this one": {
			func(w *write) { w.delete().RunId = 1_800_000_000e9; w.tag = tagOf(w.Writer); w.stage() }, "staging unknown, shuffles unknown"},
		"with another directory's owner record": {
			func(w *write) { w.delete().tag = strings.Repeat("0", 24); w.stage() }, "staging unknown, shuffles unknown"},
		"no owner record, released":  {func(w *write) { w.stageWithoutOwner().release() }, "staging resumable, shuffles resumable"},
		"no owner record, published": {func(w *write) { w.stageWithoutOwner().seal().end() }, "staging unneeded, shuffles unneeded"},
		"no owner record, aborted":   {func(w *write) { w.stageWithoutOwner().abort() }, "staging unknown, shuffles unneeded"},
		"no owner record, deleted":   {func(w *write) { w.stageWithoutOwner().delete() }, "staging unknown, shuffles unknown"},
		"deleted while the first release published": {
			func(w *write) { w.stage().delete().put(map[string]string{".gavel-" + w.tag + "/publisher-1/x": ""}) }, "staging publishing, shuffles unneeded"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.put(map[string]string{"out/part-00000": "published", "out/_SUCCESS": "", "shuffles/notes": "mine"})
			test.leave(s.begin("job"))
			want := s.files()
			for _, item := range s.clean(false) {
				maps.DeleteFunc(want, func(name, _ string) bool {
					return item.State == Unneeded && strings.HasPrefix(filepath.Join(s.location, name)+"/", item.Path+"/")
				})
			}
			s.requireStates(strings.Split(test.want, ", ")...)
			require.Equal(t, want, s.files())
		})
	}
}

func TestTagIsTheJars(t *testing.T) {
	require.Equal(t, "589773eb0257977ed7db7cf9", tagOf(&gavelv1.Writer{Cluster: "g6f6e2xvfiabqqlr", RunId: 1, Stage: "write-0"}))
}

func TestSparkDriverThatMayYetAppendIsFencedBeforeItsFilesGo(t *testing.T) {
	s := newSite(t)
	s.begin("job").stage().prepare(1).delete()
	before := s.files()
	s.clean(false)
	require.Equal(t, before, s.files())

	for _, item := range s.clean(true) {
		require.Equal(t, Removed, item.State, item)
	}
	require.Contains(t, s.files()[entryFile(1)], "LOG_ENTRY_KIND_FENCE")
}

func TestGoDriverThatWakesAfterItsFilesAreGoneCannotLogItsPublish(t *testing.T) {
	s := newSite(t)
	out := driver.Output{Dir: filepath.Join(s.location, "out"), Overwrite: true}
	write := func(job *driver.Job, content string) error {
		_, err := job.Write(driver.Stage{Name: "Not Plain", Partitions: 1}, out, func(_ context.Context, task driver.Task) error {
			return os.WriteFile(filepath.Join(task.Dir, "file"), []byte(content), 0o666)
		})
		return err
	}
	acquire := func(name string) *driver.Job {
		job, err := driver.Acquire(s.ctx, s.node.Client(), name, driver.Options{Takeover: true})
		require.NoError(t, err)
		t.Cleanup(func() { _ = job.Release() })
		return job
	}
	require.NoError(t, write(acquire("earlier"), "old"))

	// The seal with no plan is the driver's last call to the servers before it appends.
	confirmed, wake, failed := make(chan struct{}), make(chan struct{}), make(chan error)
	paused, err := driver.Acquire(s.ctx, s.afterEachCall(func(call *gavelv1.Call) {
		if seal := call.GetSealStage(); seal != nil && len(seal.GetPlan()) == 0 {
			close(confirmed)
			<-wake
		}
	}), "paused", driver.Options{TTL: testcluster.Patience})
	require.NoError(t, err)
	defer paused.Release()
	go func() { failed <- write(paused, "new") }()
	<-confirmed
	s.requireStates("staging live", "log-work unknown")
	require.NoError(t, acquire("paused").Discard("given up"))
	removed := s.clean(true)
	close(wake)

	require.Error(t, <-failed)
	require.Equal(t, []State{Removed, Removed}, []State{removed[0].State, removed[1].State})
	require.Equal(t, "paused", removed[0].Job)
	require.Empty(t, s.clean(false), "the log ends in a publish")
	require.Equal(t, "old", s.files()["out/file"])
	require.Contains(t, s.files(), "out/_SUCCESS")
	require.NoError(t, write(acquire("later"), "newer"))
	require.Equal(t, "newer", s.files()["out/file"])
}

func TestJobThatBeginsAsTheJobsAreListedLosesNothing(t *testing.T) {
	s := newSite(t)
	s.begin("dead").stage().delete()
	late := sync.OnceFunc(func() { s.begin("late").stage() })
	s.options.Servers.Client = s.afterEachCall(func(*gavelv1.Call) { late() })
	require.Len(t, s.clean(true), 2)
	s.requireStates("staging live", "shuffles live")
}

func TestLimitedTokenJudgesOnlyItsOwnJobs(t *testing.T) {
	s := newSite(t)
	s.options.Servers.JobPrefix = "etl/"
	s.begin("etl/dead").stage().delete()
	hidden := s.begin("ads/running").stage()
	s.put(map[string]string{fmt.Sprintf("go/_gavel/staging/%s/%d/tasks/file", hidden.Cluster, hidden.RunId): ""})
	s.requireStates("staging unneeded", "shuffles unneeded", "staging unknown", "shuffles unknown", "staging unknown")
}

func TestRestoredClusterDoesNotJudgeARunThatItMayHaveLost(t *testing.T) {
	s := newSite(t)
	s.begin("kept").stage()
	s.begin("absent").stage().delete()
	require.NoError(t, s.node.Close())
	_, err := cluster.Recover(cluster.RebuildConfig{DataDir: s.dataDir})
	require.NoError(t, err)
	s.open()
	s.begin("since").stage().delete()
	s.requireStates("staging resumable", "shuffles resumable", "staging unknown", "shuffles unknown", "staging unneeded", "shuffles unneeded")
}

func TestNothingIsRemovedWithoutAnAnswer(t *testing.T) {
	s := newSite(t)
	s.begin("job").stage().delete()
	require.NoError(t, s.node.Close())
	s.requireStates("staging failed", "shuffles failed")
	s.options.Servers = nil
	s.requireStates("staging unknown", "shuffles unknown")
}

func TestLinksAreNotFollowed(t *testing.T) {
	s := newSite(t)
	dead, linked := s.begin("dead").stage().delete(), s.begin("linked").delete()
	outside := t.TempDir()
	precious := map[string]string{"file": "mine", "staging/" + dead.Cluster + "/1/tasks/file": "mine", ".gavel-" + dead.tag + "/file": "mine"}
	testcluster.WriteFiles(t, outside, precious)
	for _, name := range []string{"link", "_gavel", ".gavel-" + linked.tag, ".gavel-" + dead.tag + "/link"} {
		require.NoError(t, os.Symlink(outside, filepath.Join(s.location, name)))
	}
	s.requireStates("staging unneeded", "shuffles unneeded")
	require.Equal(t, precious, testcluster.ReadFiles(t, outside))
}

func TestFilesOfALiveTaskThatLookLikeLeftoversStay(t *testing.T) {
	s := newSite(t)
	dead, live := s.begin("dead").seal().end(), s.begin("live").stage()
	s.put(map[string]string{".gavel-" + live.tag + "/1-0-0/.gavel-" + dead.tag + "/file": "", ".gavel-notes/file": "", "_gavel/staging/notes": ""})
	s.requireStates("staging live", "shuffles live")
}

func TestPublishedCopyOfALeftoverStays(t *testing.T) {
	s := newSite(t)
	dead := s.begin("dead").seal().end()
	staging := fmt.Sprintf("_gavel/staging/%s/%d/write-0/file", dead.Cluster, dead.RunId)
	s.put(map[string]string{"backup/_gavel/log/_entries/x": "", "backup/" + staging: "", "backup/day/" + staging: "", "backup/.gavel-" + dead.tag + "/file": ""})
	s.requireStates("staging unneeded", "staging unknown", "staging unknown")
	require.NotContains(t, s.files(), "backup/"+staging)
}

// stopsAfter is a context that reports cancellation once Err has been called a given number of times.
type stopsAfter struct {
	context.Context
	left int
}

func (c *stopsAfter) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestRemovalThatIsCutShortCanBeFinished(t *testing.T) {
	s := newSite(t)
	w := s.begin("job").stage().delete()
	s.put(map[string]string{".gavel-" + w.tag + "/mark-ab/file": "", ".gavel-" + w.tag + "/uploads/file": ""})
	require.ErrorIs(t, disk(s.location).remove(&stopsAfter{s.ctx, 1}, &part{root: ".gavel-" + w.tag}), context.Canceled)
	require.NotContains(t, s.files(), ".gavel-"+w.tag+"/mark-ab")
	s.requireStates("staging unneeded", "shuffles unneeded")
}

func TestCleanersAtOnceLeaveWhatOneWould(t *testing.T) {
	s := newSite(t)
	for i := range 20 {
		s.begin(fmt.Sprint("dead-", i)).stage().prepare(1).delete()
	}
	s.begin("live").stage()
	s.options.Remove = true
	var cleaners sync.WaitGroup
	for range 4 {
		cleaners.Go(func() {
			items, err := Clean(s.ctx, s.location, s.options)
			assert.NoError(t, err)
			for _, item := range items {
				assert.NotEqual(t, Failed, item.State, item)
			}
		})
	}
	cleaners.Wait()
	s.requireStates("staging live", "shuffles live")
	require.NotContains(t, s.files(), entryFile(2))
}

func TestLocationsAreTakenAsSparkSpellsThem(t *testing.T) {
	for given, want := range map[string]string{"s3a://b/p/": "s3://b/p", "S3://b": "s3://b", "file:///no/such": "/no/such", "file:/no/such": "/no/such"} {
		got, err := Resolve(given)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, given := range []string{"", "hdfs://nn/out", "file://host/out", "s3://", "s3://b/../c", "s3:/b"} {
		_, err := Resolve(given)
		require.Error(t, err, given)
	}
}
