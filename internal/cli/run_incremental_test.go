package cli

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

var (
	incrementalSeed   = flag.Uint64("incremental-seed", 0, "replay this seed of the random test of --incremental")
	incrementalRounds = flag.Int("incremental-rounds", 6, "rounds in the random test of --incremental")
)

// chore is a script that is run again and again, over inputs that change.
type chore struct {
	t     *testing.T
	dir   string
	flags []string
}

// choreScript fails for an input that says "corrupt", and otherwise writes a file of its own too.
const choreScript = `echo "$1" >> "$RAN"; ! grep -q corrupt "$1" || exit 1
own="$GAVEL_TASK_DIR/own/$1"; case $1 in twice) ;; *) mkdir "${own%/*}"; tr a-z A-Z < "$1" > "$own"; chmod 750 "$own";; esac
cat "$1"`

func newChore(t *testing.T, flags ...string) *chore {
	c := &chore{t: t, dir: testcluster.MemoryDir(t), flags: flags}
	c.write(map[string]string{"script": choreScript, "a": "apple\n", "b": "banana\n", "c": "cherry\n", "d": "date\n", "twice": "again\n"})
	return c
}

func (c *chore) write(files map[string]string) { testcluster.WriteFiles(c.t, c.dir, files) }

func (c *chore) start(holdAt, args string) *testcluster.Process {
	return testcluster.Start(c.t, c.dir, []string{"RAN=ran", "TMPDIR=" + c.dir, holdVariable + "=" + holdAt}, slices.Concat(
		strings.Fields("run --out out --attempts 1 --log-level debug"), c.flags, strings.Fields(args), []string{"--", "sh", "-c", `exec sh script "$0"`, "{}"})...)
}

// ran gives the inputs whose command has started since it was last called.
func (c *chore) ran() []string {
	data, _ := os.ReadFile(filepath.Join(c.dir, "ran"))
	require.NoError(c.t, os.RemoveAll(filepath.Join(c.dir, "ran")))
	return slices.Sorted(strings.FieldsSeq(string(data)))
}

func (c *chore) run(wantStatus int, args, wantRan string) (printed string) {
	c.t.Helper()
	p := c.start("", args)
	require.Equal(c.t, wantStatus, p.Wait(), p.Stderr())
	require.Equal(c.t, wantRan, strings.Join(c.ran(), " "))
	return p.Stderr() + p.Stdout()
}

// requireFresh compares the output with that of a run in a new directory, with no --incremental.
func (c *chore) requireFresh(args string) {
	c.t.Helper()
	fresh := &chore{t: c.t, dir: c.dir}
	require.Zero(c.t, fresh.start("", "--out fresh "+args).Wait())
	c.ran()
	want := testcluster.ReadFiles(c.t, c.dir+"/fresh")
	require.Equal(c.t, want, testcluster.ReadFiles(c.t, c.dir+"/out"))
	for name := range want {
		freshInfo, _ := os.Stat(filepath.Join(c.dir, "fresh", name))
		info, _ := os.Stat(filepath.Join(c.dir, "out", name))
		require.Equal(c.t, freshInfo.Mode(), info.Mode(), name)
		require.EqualValues(c.t, 1, info.Sys().(*syscall.Stat_t).Nlink, name)
	}
	require.NoError(c.t, os.RemoveAll(c.dir+"/fresh"))
}

func TestIncrementalRunRunsOnlyWhatHasChanged(t *testing.T) {
	t.Parallel()
	c := newChore(t, "--incremental")
	c.run(0, "b c", "b c")
	require.Contains(t, c.run(0, "a b c", "a"), "1 task ran now, 2 earlier")
	c.run(0, "c a", "")
	c.run(0, "twice c twice a", "twice twice")
	c.requireFresh("twice c twice a")
	c.run(0, "--name {stem}.txt c a", "")
	require.Contains(t, c.run(0, "--name {stem}.txt c a", ""), "nothing to do")

	c.write(map[string]string{"out/own/a": "APPLY\n"})
	require.Contains(t, c.run(0, "--name {stem}.txt c a", "a"), "gone or altered")
	c.write(map[string]string{"script": choreScript + "; echo more"})
	require.Contains(t, c.run(0, "--name {stem}.txt c a", "a c"), `"script", which the command names, has changed`)
	c.requireFresh("--name {stem}.txt c a")
	for pattern, want := range map[string]int{"_results/*": 1, "_kept": 0, "staging": 0} {
		left, _ := filepath.Glob(filepath.Join(c.dir, "out/_gavel", pattern))
		require.Len(t, left, want, pattern)
	}

	c.write(map[string]string{"out/c.txt": "my notes\n"})
	require.Contains(t, c.run(exitFailure, "--name {stem}.txt a", ""), "was edited after it was published")
	require.Equal(t, "my notes\n", output(t, c.dir)["c.txt"])
	require.Contains(t, gavel(t, c.dir, 0, "run", "--out", "out", "--incremental", "--overwrite", "a", "--", "cat"), "1 task ran now, 0 earlier")
}

func TestResultOfATaskThatKnewItsIndexIsKeptOnlyThere(t *testing.T) {
	t.Parallel()
	c := newChore(t)
	c.write(map[string]string{"b": "corrupt\n"})
	require.Contains(t, c.run(exitFailure, "--keep-going a b c d", "a b c d"), "add --incremental")
	c.write(map[string]string{"b": "mended\n"})
	c.run(0, "--incremental a b c d", "b")
	c.run(0, "--incremental a c b d", "c")
	c.requireFresh("a c b d")
}

func TestResultsOfAScriptThatWasFixedHalfwayAreToldApart(t *testing.T) {
	t.Parallel()
	c := newChore(t)
	c.write(map[string]string{"script": `echo "$1" >> "$RAN"; grep apple "$1"`})
	c.run(exitFailure, "--keep-going a b", "a b")
	c.write(map[string]string{"script": choreScript})
	c.run(0, "a b", "b")
	c.run(0, "--incremental a b", "a")
	c.requireFresh("a b")
}

func TestIncrementalRunStopsWhereItCannotKnow(t *testing.T) {
	t.Parallel()
	c := newChore(t, "--incremental")
	require.Contains(t, gavel(t, c.dir, exitUsage, "run", "--out", "out", "--incremental", "a", "--", "sh", "-c", "echo $GAVEL_TASK_INDEX"), "does not set")
	c.write(map[string]string{"script": "echo $GAVEL_TASK_INDEX"})
	require.Contains(t, c.run(exitFailure, "a", ""), `"script" uses GAVEL_TASK_INDEX`)
	c.write(map[string]string{"script": "echo '# edited' >> script"})
	require.Contains(t, c.run(exitFailure, "a", ""), "changed while the job was running")

	p := testcluster.Start(t, c.dir, []string{"GAVEL_TASK_INDEX=7"}, "run", "--out", "out", "--incremental", "a", "--", "env")
	require.Zero(t, p.Wait())
	require.NotRegexp(t, "GAVEL_TASK_INDEX|GAVEL_TASK_ATTEMPT=p0-", output(t, c.dir)["part-00000"])
}

func TestIncrementalStandbyKeepsItsDriversWorkButNeverTakesAnotherDirectorysJob(t *testing.T) {
	t.Parallel()
	c := newChore(t, "--incremental", "--job", "j", "--servers", startOneServer(t))
	c.run(0, "b c", "b c")
	first := c.start("1 publishing: sealed", "a b c")
	first.WaitForText(heldMark)
	require.Equal(t, []string{"a"}, c.ran())
	require.Contains(t, c.run(exitFailure, "--out other a", ""), "give another --job")
	standby := c.start("", "d a c")
	standby.WaitForText("Waiting as standby")
	first.Kill()
	require.Zero(t, standby.Wait())
	require.Equal(t, []string{"d"}, c.ran())
	c.requireFresh("d a c")
}

// choreModel changes a chore's inputs at random, and knows which results must have been kept.
type choreModel struct {
	*chore
	random *rand.Rand
	inputs []string
	// settled has the inputs whose present content has a result that was committed.
	settled map[string]bool
	made    int
}

func (m *choreModel) change() {
	at := m.random.IntN(len(m.inputs))
	name := m.inputs[at]
	m.made++
	switch kind := m.random.IntN(5); {
	case kind == 0 && len(m.inputs) > 2:
		m.inputs = slices.Delete(m.inputs, at, at+1)
	case kind == 1:
		m.random.Shuffle(len(m.inputs), func(i, j int) { m.inputs[i], m.inputs[j] = m.inputs[j], m.inputs[i] })
	case kind == 2:
		m.write(map[string]string{name: fmt.Sprintf("edit %04d\n", m.made)})
		delete(m.settled, name)
	default: // Only a few contents are used, so that some inputs are equal.
		name = fmt.Sprint("new", m.made)
		m.write(map[string]string{name: fmt.Sprintf("rows %04d\n", m.random.IntN(3))})
		m.inputs = slices.Insert(m.inputs, at, name)
	}
}

// spoilOutput edits a published file, and keeps its size.
func (m *choreModel) spoilOutput() {
	files := testcluster.ReadFiles(m.t, m.dir+"/out")
	var listing struct{ Files []driver.File }
	require.NoError(m.t, json.Unmarshal([]byte(files["_SUCCESS"]), &listing))
	file := listing.Files[m.random.IntN(len(listing.Files))]
	m.write(map[string]string{"out/" + file.Name: strings.Repeat("?", int(file.Size))})
	delete(m.settled, file.Input)
}

// play runs the chore, and kills it if it reaches the step.
func (m *choreModel) play(holdAt string) (killed bool) {
	m.t.Logf("%v, killed at %q", m.inputs, holdAt)
	p := m.start(holdAt, strings.Join(m.inputs, " "))
	testcluster.WaitFor(m.t, "the step, or the end", func() bool { return p.Exited() || strings.Contains(p.Stderr(), heldMark) })
	if killed = !p.Exited(); killed {
		p.Kill()
	} else {
		require.Zero(m.t, p.Wait(), p.Stderr())
	}
	for _, name := range m.ran() {
		require.False(m.t, m.settled[name], "%s ran again", name)
	}
	for partition, name := range m.inputs {
		m.settled[name] = m.settled[name] || !killed || regexp.MustCompile(fmt.Sprintf(`committed: partition=%d\b`, partition)).MatchString(p.Stderr())
	}
	maps.DeleteFunc(m.settled, func(name string, _ bool) bool { return !slices.Contains(m.inputs, name) })
	return killed
}

var incrementalSteps = []string{
	"1 acquired the job", "1 Starting again", "2 acquired the job", "1 publishing: claimed", "1 committed: partition", "3 committed: partition",
	"1 publishing: planned", "1 publishing: sealed", "1 publishing: logged", "1 publishing: removed", "1 publishing: cleared",
	"1 publishing: moved:", "4 publishing: moved:", "1 publishing: moved all", "1 publishing: drafted", "1 publishing: logged the mark",
	"1 publishing: marked", "1 publishing: ended", "1 publishing: swept",
}

func TestIncrementalRunsWithRandomChangesAndKillsGiveWhatAFreshRunDoes(t *testing.T) {
	t.Parallel()
	seed := *incrementalSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	for name, flags := range map[string][]string{"embedded": nil, "with servers": {"--servers", startOneServer(t), "--takeover"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			t.Logf("-incremental-seed %d", seed)
			m := &choreModel{
				chore: newChore(t, append(flags, "--incremental")...), random: rand.New(rand.NewPCG(seed, uint64(len(flags)))),
				inputs: []string{"a", "b", "c", "d"}, settled: map[string]bool{},
			}
			kills := 0
			for range *incrementalRounds {
				for range 2 {
					if m.play(incrementalSteps[m.random.IntN(len(incrementalSteps))]) {
						kills++
					}
					if m.random.IntN(3) > 0 {
						m.change()
					}
				}
				m.play("")
				if m.random.IntN(4) == 0 {
					m.spoilOutput()
					m.play("")
				}
				m.requireFresh(strings.Join(m.inputs, " "))
				m.change()
			}
			require.Positive(t, kills)
		})
	}
}

func TestFileThatIsNamedForOneInputCountsForThatInput(t *testing.T) {
	t.Parallel()
	dir, args := workspace(t), []string{"run", "--out", "out", "--incremental", "a", "b", "c", "--", "sh", "-c", `cat {} {}.meta || true`}
	testcluster.WriteFiles(t, dir, map[string]string{"a.meta": "red\n", "b.meta": "green\n"})
	gavel(t, dir, 0, args...)
	testcluster.WriteFiles(t, dir, map[string]string{"b.meta": "yellow\n", "c.meta": "dark\n"})
	require.Contains(t, gavel(t, dir, 0, args...), "2 tasks ran now, 1 earlier")
	require.Equal(t, map[string]string{"part-00000": "apple\nred\n", "part-00001": "banana\nyellow\n", "part-00002": "cherry\ndark\n"}, output(t, dir))
}

func TestChangeOfWhatAResultDependsOnRunsItsTaskAgain(t *testing.T) {
	t.Parallel()
	write := func(name string) func(dir string) error {
		return func(dir string) error { return os.WriteFile(filepath.Join(dir, name), []byte("new\n"), 0o666) }
	}
	for name, c := range map[string]struct {
		flags, script string
		change        func(dir string) error
		want          string
	}{
		"a sidecar that is removed": {"", `cat "$1" "$1.meta"; true`, func(dir string) error { return os.Remove(dir + "/a.meta") }, "apple\n"},
		"a declared directory":      {"--depends-on lib", `cat lib/*`, write("lib/x"), "new\n"},
		"a declared sidecar":        {"--depends-on {}.meta", `cat "${1%.txt}.meta"`, write("a.meta"), "new\n"},
		"the input's permissions":   {"", `ls -l "$1" | cut -c1-10`, func(dir string) error { return os.Chmod(dir+"/a", 0o600) }, "-rw-------\n"},
		"a variable":                {"", `echo "${COLOUR:-none}"`, nil, "blue\n"},
	} {
		for _, first := range []string{"--incremental=false", "--incremental"} {
			t.Run(name+" "+first, func(t *testing.T) {
				t.Parallel()
				dir, colour := workspace(t), "COLOUR=red"
				testcluster.WriteFiles(t, dir, map[string]string{"a.meta": "old\n", "lib/x": "old\n"})
				run := func(flag string) {
					args := slices.Concat([]string{"run", "--out", "out", flag}, strings.Fields(c.flags), []string{"a", "--", "sh", "-c", c.script, "sh", "{}"})
					require.Zero(t, testcluster.Start(t, dir, []string{colour}, args...).Wait())
				}
				if run(first); c.change == nil {
					colour = "COLOUR=blue"
				} else {
					require.NoError(t, c.change(dir))
				}
				run("--incremental")
				require.Equal(t, c.want, output(t, dir)["part-00000"])
			})
		}
	}
}

func TestIncrementalRunDiscardsNoCommitThatItCannotKeep(t *testing.T) {
	t.Parallel()
	c := newChore(t)
	c.write(map[string]string{"b": "corrupt\n"})
	c.run(exitFailure, "--keep-going a b", "a b")
	require.NoError(t, os.RemoveAll(c.dir+"/out/_gavel/_results")) // The first release kept no journal.
	require.Contains(t, c.run(exitFailure, "--incremental a", ""), "Pass --overwrite to discard that run")
	c.run(0, "--incremental --overwrite a", "a")
}

func TestIncrementalRunStartsNoTaskAfterItsScriptIsEdited(t *testing.T) {
	t.Parallel()
	c := newChore(t, "--incremental", "--keep-going", "--parallel", "1")
	c.write(map[string]string{"script": `echo "$1" >> "$RAN"; echo '# edited' >> script`})
	c.run(exitFailure, "a b c", "a")
}

func TestIncrementalRunRefusesWhatItCannotWatchAndAnotherJobsOutput(t *testing.T) {
	t.Parallel()
	dir := workspace(t)
	run := func(status int, args string) string {
		return gavel(t, dir, status, strings.Fields("run --out out "+args)...)
	}
	testcluster.WriteFiles(t, dir, map[string]string{"tree/f": "", "real/f": ""})
	require.NoError(t, os.Symlink("../real", dir+"/tree/sub"))
	require.Contains(t, run(exitFailure, "--incremental tree -- ls {}"), "a link to a directory")
	require.Contains(t, run(exitFailure, "--incremental --depends-on typo a -- cat"), `"typo", which the tasks depend on`)

	require.Regexp(t, `or one of these: /.*/cat, real\. Add others`, run(0, "--incremental --depends-on real a b -- cat"))
	require.Contains(t, run(exitFailure, "--incremental c -- wc"), "another command")
	require.Len(t, output(t, dir), 2)
}

func TestEditOfOneResultDoesNotCostAnEqualOneThatHadItsName(t *testing.T) {
	t.Parallel()
	c := newChore(t, "--incremental")
	c.write(map[string]string{"b": "apple\n"})
	c.run(0, "a b", "a b")
	c.run(0, "b a", "")
	c.write(map[string]string{"out/part-00000": "APPLE\n"})
	c.run(0, "b a", "b")
}
