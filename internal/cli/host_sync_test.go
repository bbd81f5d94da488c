package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

// save replaces a file in one step. It dates the file in the past, so that "host sync" does not wait for it to stop changing.
func (s *site) save(name, content string) {
	syscall.ForkLock.RLock() // Another test's child would hold the file open for writing, until its exec.
	defer syscall.ForkLock.RUnlock()
	temporary, past := filepath.Join(s.dir, "temporary"), time.Now().Add(-time.Minute)
	require.NoError(s.t, os.WriteFile(temporary, []byte(content), 0o666))
	require.NoError(s.t, os.Chtimes(temporary, past, past))
	require.NoError(s.t, os.Rename(temporary, filepath.Join(s.dir, name)))
}

func TestHostSyncReadsFilesAsPeopleSaveThem(t *testing.T) {
	s := newSite(t)
	s.save("clean", "a\nb.example\n")
	require.Contains(t, s.run(0, "host", "sync", "--yarn-exclude", "clean"), `never heard of "a", "b.example"`)
	require.Equal(t, "a:decommissioning b.example:decommissioning", s.states())
	for name, content := range map[string]string{
		"windows":  "\ufeffa\r\nb.example\r\n",
		"shouting": "A B.EXAMPLE.",
		"comments": "# rack 4\n\n  a # and not c\n\tb.example\n#d\n",
		"HOSTS.XML": "\ufeff<?xml version=\"1.0\"?>\r\n<hosts>\r\n<!-- c -->\r\n<host><name> A, b.example </name>" +
			"<timeout> 03600 </timeout></host>\r\n</hosts>\r\n",
	} {
		s.save(name, content)
		require.Equal(t, "Already in sync.\n", s.run(0, "host", "sync", "--yarn-exclude", name), name)
	}

	s.save("empty", "")
	require.Equal(t, "Already in sync.\n", s.run(0, "host", "sync", "--yarn-exclude", "empty", "--source", "other"))
	s.save("next.xml", "<hosts><host><name>a</name><timeout>0</timeout></host></hosts>")
	var changes struct {
		Given, Withdrawn []struct{ Host, State string }
	}
	require.NoError(t, json.Unmarshal([]byte(s.run(0, "host", "sync", "--yarn-exclude", "next.xml", "--json")), &changes))
	require.Equal(t, "{[{a HOST_STATE_DECOMMISSIONED}] [{b.example HOST_STATE_ACTIVE}]}", fmt.Sprint(changes))
	require.Contains(t, s.run(0, "host", "sync", "--yarn-exclude", "empty"), "Gave 0 notices, and withdrew 1.")
	require.Equal(t, "a:active b.example:active", s.states())
}

func TestHostSyncOfABadFileRecommissionsNothing(t *testing.T) {
	s := newSite(t)
	s.save("good", "a b")
	s.run(0, "host", "sync", "--yarn-exclude", "good")
	s.save("cut.xml", "<hosts><host><name>a</name></host>")
	s.save("empty.xml", "")
	causes := map[string]string{"missing": "no such file", "cut.xml": "cut short", "empty.xml": "no <hosts>", "data": "not a regular file"}
	for name, cause := range causes {
		require.Regexp(t, "no host was changed: .* "+name+": .*"+cause, s.run(exitFailure, "host", "sync", "--yarn-exclude", name))
	}
	require.Equal(t, "a:decommissioning b:decommissioning", s.states())

	s.save("odd", "a\nb:8041\n")
	require.Contains(t, s.run(0, "host", "sync", "--yarn-exclude", "odd"), `skipped part of the list: line 2: "b:8041"`)
	require.Equal(t, "a:decommissioning b:active", s.states())
}

func TestHostSyncOfAHalfWrittenFileRecommissionsNothing(t *testing.T) {
	s := newSite(t)
	s.run(0, "host", "decommission", "a", "b", "--source", "yarn-exclude")
	file, err := os.Create(filepath.Join(s.dir, "exclude"))
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteString("a\n")
	require.NoError(t, err)
	sync := s.start("host", "sync", "--yarn-exclude", "exclude")
	testcluster.WaitFor(t, "the sync to give up", func() bool {
		_, err := file.WriteString("\n")
		return err != nil || sync.Exited()
	})
	require.Equal(t, exitFailure, sync.Wait())
	require.Regexp(t, "still being written|open for writing", sync.Stderr())
	require.Equal(t, "a:decommissioning b:decommissioning", s.states())
}

func TestHostSyncWithAResourceManager(t *testing.T) {
	s := newSite(t)
	const path, nodes = "/ws/v1/cluster/nodes", `{"nodes":{"node":[{"nodeHostName":"a","state":%q},{"nodeHostName":"b","state":"RUNNING"}]}}`
	manager, down := newMockService(t, map[string]string{path: fmt.Sprintf(nodes, "DECOMMISSIONING")}), testcluster.Span(t, 1)
	s.save("exclude", "b")
	s.run(0, "host", "sync", "--yarn-exclude", "exclude")
	require.Regexp(t, `\na +decommissioning +never .* notice from yarn-url`, s.run(0, "host", "sync", "--yarn-url", down+","+manager.url))

	require.Contains(t, s.run(exitFailure, "host", "sync", "--yarn-url", down), "connection refused")
	manager.bodies.Store(path, "<html>Sign in</html>")
	require.Contains(t, s.run(exitFailure, "host", "sync", "--yarn-url", manager.url), "not YARN's list of nodes")
	require.Equal(t, "a:decommissioning b:decommissioning", s.states())

	manager.bodies.Store(path, fmt.Sprintf(nodes, "RUNNING"))
	s.run(0, "host", "sync", "--yarn-url", manager.url)
	require.Equal(t, "a:active b:decommissioning", s.states())
}

func TestHostSyncWatchGoesOnThroughErrors(t *testing.T) {
	s := newSite(t)
	const name = "ex\x1bclude"
	watch := s.start("host", "sync", "--yarn-exclude", name, "--watch", "--interval", "20ms")
	watch.WaitForText("no such file")
	s.save(name, "a b")
	watch.WaitForText("Gave 2 notices, and withdrew 0.")
	s.save(name, "<hosts/>")
	watch.WaitForText("looks like XML")
	require.Equal(t, "a:decommissioning b:decommissioning", s.states())
	s.save(name, "a b:8041")
	watch.WaitForText("Gave 0 notices, and withdrew 1.")
	watch.WaitForText("skipping entries")
	require.Equal(t, "a:decommissioning b:active", s.states())

	watch.Signal(syscall.SIGTERM)
	require.Zero(t, watch.Wait())
	require.Equal(t, 2, strings.Count(watch.Stderr(), "cannot sync"))
	require.NotContains(t, watch.Stderr(), "\x1b")
}
