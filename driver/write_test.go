package driver_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

type task = func(context.Context, driver.Task) error

// writing returns a stage in which each partition writes one of these names, with the given content.
func writing(t *testing.T, content string, names ...string) (driver.Stage, task) {
	return driver.Stage{Name: "s", Partitions: len(names)}, func(_ context.Context, task driver.Task) error {
		testcluster.WriteFiles(t, task.Dir, map[string]string{names[task.Partition]: content})
		return nil
	}
}

// published reads a directory, and checks that its _SUCCESS describes the files correctly.
func published(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := testcluster.ReadFiles(t, dir)
	checkListing(t, files)
	delete(files, "_SUCCESS")
	return files
}

func checkListing(t *testing.T, files map[string]string) {
	t.Helper()
	var listing struct{ Files []driver.File }
	require.NoError(t, json.Unmarshal([]byte(files["_SUCCESS"]), &listing))
	for _, file := range listing.Files {
		require.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(files[file.Name]))), file.SHA256, file.Name)
		require.Len(t, files[file.Name], int(file.Size))
	}
}

func stagedPattern(name string) string {
	return fmt.Sprintf("_*-%.16x-*", sha256.Sum256([]byte(name)))
}

func staged(t *testing.T, dir, name string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "_gavel/staging/*/*/*", stagedPattern(name)))
	require.Len(t, paths, 1)
	return paths[0]
}

// stopAt acquires job "j" as a driver whose context is cancelled at a step of publishing.
func stopAt(t *testing.T, c *client.Client, step string) *driver.Job {
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	job, err := driver.Acquire(ctx, c, "j", driver.Options{Takeover: true, Logger: onStep{hclog.NewNullLogger(), func(reached string) {
		if reached == step {
			cancel()
		}
	}}})
	require.NoError(t, err)
	return job
}

func TestOnlyTheWinnersFilesArePublished(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: filepath.Join(t.TempDir(), "new", "out")}
	stage := driver.Stage{Name: "s", Partitions: 3}
	files, err := takeOver(t, c, "j").Write(stage, out, func(_ context.Context, task driver.Task) error {
		if task.Partition < 2 {
			testcluster.WriteFiles(t, task.Dir, map[string]string{fmt.Sprintf("day=1/%d-%d", task.Partition, task.Number): "rows"})
		}
		if task.Number == 0 {
			return errBroken
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"day=1/0-1": "rows", "day=1/1-1": "rows"}, published(t, out.Dir))
	require.NoDirExists(t, filepath.Join(out.Dir, "_gavel/staging"))

	again, err := takeOver(t, c, "j").Write(stage, out, nil)
	require.NoError(t, err)
	require.Equal(t, files, again)
}

func TestStageWithNoPartitionsPublishesAnEmptyListing(t *testing.T) {
	t.Parallel()
	out := driver.Output{Dir: t.TempDir()}
	_, err := takeOver(t, newCluster(t), "j").Write(driver.Stage{Name: "s"}, out, nil)
	require.NoError(t, err)
	require.Empty(t, published(t, out.Dir))
}

func TestNamesNeverEscapeTheStagingDirectory(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, name := range []string{"../../../../../escape", "/", "..", "a\x00b", strings.Repeat("é", 256)} {
		parent := t.TempDir()
		out := driver.Output{Dir: filepath.Join(parent, "out")}
		_, err := takeOver(t, c, name).Write(driver.Stage{Name: name, Partitions: 1}, out, func(_ context.Context, task driver.Task) error {
			inside, _ := filepath.Match(out.Dir+"/_gavel/staging/*/*/*/p0-*", task.Dir)
			if !inside {
				return driver.Permanent(fmt.Errorf("staged at %s", task.Dir))
			}
			return nil
		})
		require.NoError(t, err)
		require.Empty(t, published(t, out.Dir))
	}
}

func TestManifestCannotNameAFileOutside(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir()}
	for manifest, want := range map[string]string{
		`{"format":1,"value":{"files":[{"name":"../victim"}]}}`: "not a plain path",
		`{"format":2,"files":[{"name":"../victim"}]}`:           "not a plain path",
		`{"format":3}`: "not written by this version",
		``:             "has no manifest",
	} {
		job, stage := takeOver(t, c, "j"), driver.Stage{Name: "s", Partitions: 1}
		_, err := job.Run(stage, func(context.Context, driver.Task) ([]byte, error) { return []byte(manifest), nil })
		require.NoError(t, err)
		_, err = job.Write(stage, out, nil)
		require.ErrorContains(t, err, want)
		require.NoError(t, job.Discard("test"))
	}
}

func TestFilesThatCannotBePublishedStopTheStageBeforeItsSeal(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for want, names := range map[string][]string{
		`both write "same"`: {"same", "same"},
		`both write "a"`:    {"a", "a/b"},
		"Gavel's own":       {"_SUCCESS"},
		"is Gavel's own":    {"_gavel/owner.json"},
	} {
		out := driver.Output{Dir: t.TempDir()}
		stage, task := writing(t, "x", names...)
		_, err := takeOver(t, c, want).Write(stage, out, task)
		require.ErrorContains(t, err, want)
		require.Empty(t, testcluster.ReadFiles(t, out.Dir))
	}
	_, err := takeOver(t, c, "link").Write(driver.Stage{Name: "s", Partitions: 1}, driver.Output{Dir: t.TempDir()}, func(_ context.Context, task driver.Task) error {
		return os.Symlink("..", filepath.Join(task.Dir, "up"))
	})
	require.ErrorContains(t, err, "only regular files")
}

func TestListsTooLongForGavelGoInFiles(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir(), Overwrite: true}
	files := map[string]string{}
	for i := range 800 { // Each "<" takes six bytes in JSON.
		files[fmt.Sprint(strings.Repeat("<", 240), i)] = ""
	}
	_, err := takeOver(t, c, "long manifest").Write(driver.Stage{Name: "s", Partitions: 1}, out, func(_ context.Context, task driver.Task) error {
		testcluster.WriteFiles(t, task.Dir, files)
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, files, published(t, out.Dir))

	stage, task := writing(t, "new", "only")
	_, err = takeOver(t, c, "long plan").Write(stage, out, task)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"only": "new"}, published(t, out.Dir))
}

func TestLostFilesAreMadeAgainBeforeTheSealAndReportedAfterIt(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir(), Overwrite: true}
	testcluster.WriteFiles(t, out.Dir, map[string]string{"kept": "old", "_SUCCESS": ""})
	stage, first := writing(t, "one", "kept", "gone", "altered")
	_, err := stopAt(t, c, "planned").Write(stage, out, first)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, os.Remove(staged(t, out.Dir, "gone")))
	require.NoError(t, os.WriteFile(staged(t, out.Dir, "altered"), []byte("ONE"), 0o666))

	_, second := writing(t, "two", "kept", "gone", "altered")
	_, err = stopAt(t, c, "sealed").Write(stage, out, second)
	require.ErrorIs(t, err, context.Canceled)
	lost := staged(t, out.Dir, "gone")
	require.NoError(t, os.Remove(lost))
	_, err = takeOver(t, c, "j").Write(stage, out, nil)
	require.ErrorIs(t, err, driver.ErrOutputMissing)
	require.Equal(t, map[string]string{"kept": "old", "_SUCCESS": ""}, testcluster.ReadFiles(t, out.Dir), "the old output must be untouched")

	require.NoError(t, os.WriteFile(lost, []byte("two"), 0o666))
	_, err = takeOver(t, c, "j").Write(stage, out, nil)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"kept": "one", "gone": "two", "altered": "two"}, published(t, out.Dir))

	require.NoError(t, os.Remove(filepath.Join(out.Dir, "kept")))
	_, _, err = out.Check(t.Context(), c, "j", stage)
	require.ErrorIs(t, err, driver.ErrOutputMissing)
}

func TestFileThatVanishesDuringTheRunIsMadeAgain(t *testing.T) {
	t.Parallel()
	out := driver.Output{Dir: t.TempDir()}
	stage, task := writing(t, "x", "a", "b")
	var once atomic.Bool
	stage.OnProgress = func(committed int) {
		if committed == 2 && !once.Swap(true) {
			require.NoError(t, os.Remove(staged(t, out.Dir, "a")))
		}
	}
	_, err := takeOver(t, newCluster(t), "j").Write(stage, out, task)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "x", "b": "x"}, published(t, out.Dir))
}

func TestOverwriteRemovesOnlyWhatGavelPublishedEvenIfThatWasCutShort(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir()}
	stage, task := writing(t, "old", "file", "dir/file", "stale")
	_, err := stopAt(t, c, "moved all").Write(stage, out, task)
	require.ErrorIs(t, err, context.Canceled)
	testcluster.WriteFiles(t, out.Dir, map[string]string{"notes": "mine"})

	stage, task = writing(t, "new", "file/now-a-dir", "dir")
	_, err = takeOver(t, c, "other").Write(stage, out, task)
	require.ErrorIs(t, err, driver.ErrOccupied)
	require.ErrorContains(t, err, `job "j"`)

	out.Overwrite = true
	_, err = takeOver(t, c, "other").Write(stage, out, task)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"file/now-a-dir": "new", "dir": "new", "notes": "mine"}, published(t, out.Dir))
}

func TestFileThatAppearsMeanwhileIsNotReplaced(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a", "_SUCCESS"} {
		for _, step := range []string{"planned", "sealed"} {
			c, out := newCluster(t), driver.Output{Dir: t.TempDir()}
			stage, task := writing(t, "x", "a")
			job := acquire(t, c, "j", driver.Options{Logger: onStep{hclog.NewNullLogger(), func(reached string) {
				if reached == step {
					testcluster.WriteFiles(t, out.Dir, map[string]string{name: "mine"})
				}
			}}})
			_, err := job.Write(stage, out, task)
			require.ErrorIs(t, err, driver.ErrOccupied)
			require.Equal(t, map[string]string{name: "mine"}, testcluster.ReadFiles(t, out.Dir))
		}
	}
}

func TestOverwriteRemovesHardLinksAndKeepsWhatWasEdited(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir(), Overwrite: true}
	_, err := takeOver(t, c, "first").Write(driver.Stage{Name: "s", Partitions: 1}, out, func(_ context.Context, task driver.Task) error {
		testcluster.WriteFiles(t, task.Dir, map[string]string{"x": "old", "z": "old"})
		return os.Link(task.Dir+"/x", task.Dir+"/y")
	})
	require.NoError(t, err)
	testcluster.WriteFiles(t, out.Dir, map[string]string{"z": "OLD"})
	stage, task := writing(t, "new", "a")
	_, err = takeOver(t, c, "second").Write(stage, out, task)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "new", "z": "OLD"}, published(t, out.Dir))
}

func TestObstaclesAreFoundWhileTheOldOutputIsWhole(t *testing.T) {
	t.Parallel()
	c, elsewhere := newCluster(t), t.TempDir()
	for _, name := range []string{"dir", "file/x", "link/x"} {
		out := driver.Output{Dir: t.TempDir(), Overwrite: true}
		testcluster.WriteFiles(t, out.Dir, map[string]string{"_SUCCESS": "", "a": "old", "dir/mine": "", "file": ""})
		require.NoError(t, os.Symlink(elsewhere, out.Dir+"/link"))
		stage, task := writing(t, "new", "a", name)
		_, err := takeOver(t, c, name).Write(stage, out, task)
		require.ErrorContains(t, err, "is in the way")
		require.NoError(t, os.Remove(out.Dir+"/link"))
		require.Equal(t, map[string]string{"_SUCCESS": "", "a": "old", "dir/mine": "", "file": ""}, testcluster.ReadFiles(t, out.Dir))
		require.Empty(t, testcluster.ReadFiles(t, elsewhere))
	}
}

func TestNoReadersPatternMatchesAFileBeforeItIsPublished(t *testing.T) {
	t.Parallel()
	// Where there is a /dev/shm, the second work directory is on another file system.
	for _, workDir := range []string{t.TempDir(), testcluster.MemoryDir(t)} {
		c, out := newCluster(t), driver.Output{Dir: t.TempDir(), WorkDir: workDir}
		requireNoMatch := func() {
			require.NoError(t, filepath.WalkDir(out.Dir, func(path string, _ fs.DirEntry, err error) error {
				require.NotRegexp(t, `part-|day=|\.parquet`, path)
				return err
			}))
		}
		stage, task := writing(t, "rows", "part-0.parquet", "day=1/part-1.parquet")
		_, err := stopAt(t, c, "sealed").Write(stage, out, func(ctx context.Context, attempt driver.Task) error {
			require.NotContains(t, attempt.Dir, out.Dir)
			return task(ctx, attempt)
		})
		require.ErrorIs(t, err, context.Canceled)
		requireNoMatch()

		_, err = takeOver(t, c, "j").Write(stage, out, nil)
		require.NoError(t, err)
		require.Equal(t, map[string]string{"part-0.parquet": "rows", "day=1/part-1.parquet": "rows"}, published(t, out.Dir))
		left, _ := os.ReadDir(workDir)
		require.Empty(t, left)
	}
}

func TestEmptySuccessStillVouchesOnlyForItsOwnJobsFiles(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir(), Overwrite: true, EmptySuccess: true}
	stage, task := writing(t, "old", "a", "b")
	_, err := stopAt(t, c, "logged the mark").Write(stage, out, task)
	require.ErrorIs(t, err, context.Canceled)
	files, err := takeOver(t, c, "j").Write(stage, out, nil)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "old", "b": "old", "_SUCCESS": ""}, testcluster.ReadFiles(t, out.Dir))
	checked, _, err := out.Check(t.Context(), c, "j", stage)
	require.NoError(t, err)
	require.Len(t, checked, 2)
	require.Equal(t, files, checked)

	_, task = writing(t, "new", "a", "b")
	_, err = takeOver(t, c, "same sizes").Write(stage, out, task)
	require.NoError(t, err)
	_, _, err = out.Check(t.Context(), c, "j", stage)
	require.ErrorIs(t, err, driver.ErrOutputMissing)

	stage, task = writing(t, "last", "c")
	_, err = takeOver(t, c, "other names").Write(stage, out, task)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"c": "last", "_SUCCESS": ""}, testcluster.ReadFiles(t, out.Dir))

	_, err = takeOver(t, c, "on S3").Write(stage, driver.Output{Dir: "s3://bucket/out", S3: offline, EmptySuccess: true}, task)
	require.ErrorContains(t, err, "cannot be empty")
}

func TestUpdateReplacesOnlyWhatAJobOfItsNamePublished(t *testing.T) {
	t.Parallel()
	c, out := newCluster(t), driver.Output{Dir: t.TempDir(), Update: true}
	update := func(name, content string, names ...string) error {
		job := takeOver(t, c, name)
		defer func() { require.NoError(t, job.Discard("test")) }()
		stage, task := writing(t, content, names...)
		_, err := job.Write(stage, out, task)
		return err
	}
	testcluster.WriteFiles(t, out.Dir, map[string]string{"notes": "mine"})
	require.ErrorContains(t, update("j", "old", "a"), "holds other files")
	require.NoError(t, os.Remove(out.Dir+"/notes"))
	require.NoError(t, update("j", "old", "a", "b", "c"))

	testcluster.WriteFiles(t, out.Dir, map[string]string{"notes": "mine", "b": "edited"})
	before := testcluster.ReadFiles(t, out.Dir)
	require.ErrorContains(t, update("other", "new", "a", "b"), `belongs to stage "s" of job "j"`)
	require.ErrorContains(t, update("j", "new", "b", "notes"), "would be replaced")
	require.ErrorContains(t, update("j", "new", "a"), "was edited after it was published")
	require.Equal(t, before, testcluster.ReadFiles(t, out.Dir))
	require.NoError(t, update("j", "new", "a", "b"))
	require.Equal(t, map[string]string{"a": "new", "b": "new", "notes": "mine"}, published(t, out.Dir))
}
