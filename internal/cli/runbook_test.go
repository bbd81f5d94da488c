package cli

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/testcluster"
)

// runbook runs docs/runbook.md on pretend machines: see testdata/machines.
type runbook struct {
	t     *testing.T
	dir   string
	hosts []string
	// blocks has the commands under each heading. done is the headings that were run.
	blocks map[string][]string
	done   []string
	// printed is all that the commands said.
	printed string
}

func newRunbook(t *testing.T) *runbook {
	r := &runbook{t: t, dir: t.TempDir(), blocks: map[string][]string{}}
	subnet := fmt.Sprintf("127.%d.%d.", 1+rand.IntN(254), rand.IntN(256))
	r.hosts = []string{subnet + "201", subnet + "202", subnet + "203"}
	text, err := os.ReadFile("../../docs/runbook.md")
	require.NoError(t, err)
	for _, section := range strings.Split(string(text), "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
			r.blocks[heading] = append(r.blocks[heading], block[1])
		}
	}
	unit, err := os.ReadFile("../../deploy/gavel.service")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(r.path("gavel.service"), unit, 0o666))
	require.NoError(t, os.CopyFS(r.path("bin"), os.DirFS("testdata/machines")))
	require.NoError(t, os.WriteFile(r.path("bin/gavel"), []byte(testcluster.Launcher(t)), 0o777))
	t.Cleanup(func() {
		for _, host := range r.hosts {
			if r.destroy(host); t.Failed() {
				t.Logf("the log of %s:\n%s", host, r.log(host))
			}
		}
	})
	return r
}

func (r *runbook) path(name string) string {
	return filepath.Join(r.dir, name)
}

func (r *runbook) log(host string) string {
	text, _ := os.ReadFile(r.path("machines/" + host + ".log"))
	return string(text)
}

// run runs the commands under a heading. It replaces the runbook's first block, which names the machines, and changes
// nothing else.
func (r *runbook) run(heading string) string {
	r.t.Helper()
	require.Len(r.t, r.blocks[heading], 1)
	script := fmt.Sprintf("A=%s B=%s C=%s\n", r.hosts[0], r.hosts[1], r.hosts[2]) + r.blocks["# Runbook"][1] + r.blocks[heading][0]
	command := exec.CommandContext(testcluster.Context(r.t), "bash", "-euo", "pipefail", "-c", script)
	command.Dir, command.WaitDelay = r.dir, testcluster.Patience/10
	command.Env = []string{"PATH=" + r.path("bin") + ":" + os.Getenv("PATH"), "MACHINES=" + r.path("machines")}
	printed, err := command.CombinedOutput()
	require.NoError(r.t, err, "%s:\n%s", heading, printed)
	r.done, r.printed = append(r.done, heading), r.printed+string(printed)
	return string(printed)
}

// destroy kills a machine's server and deletes its files, which leaves a new machine of the same name.
func (r *runbook) destroy(host string) {
	text, _ := os.ReadFile(r.path("machines/" + host + "/pid"))
	if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		testcluster.WaitFor(r.t, "a server's end", func() bool {
			_, err := os.Stat(r.path("machines/" + host + "/pid"))
			return err != nil
		})
	}
	require.NoError(r.t, os.RemoveAll(r.path("machines/"+host)))
}

func (r *runbook) client(keys string) *client.Client {
	c, err := client.New(client.Config{Servers: []string{r.hosts[0] + ":7600", r.hosts[1] + ":7600", r.hosts[2] + ":7600"}, Credentials: r.path(keys)})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	return c
}

func (r *runbook) serial(host string) string {
	store, err := credentials.Open(r.path("keys/admin"), credentials.Client, nil)
	require.NoError(r.t, err)
	conn, err := tls.Dial("tcp", host+":7600", store.DialTLS())
	require.NoError(r.t, err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String()
}

func TestRunbookAsWritten(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8")
	}
	t.Parallel()
	r := newRunbook(t)
	r.run("Deploy")
	etl, admin := r.client("keys/etl"), r.client("keys/admin")
	load := testcluster.StartLoad(t, etl, "etl/load")
	load.AwaitMore()
	require.Contains(t, r.run("Back up"), "1, of which 1 unfinished")

	r.destroy(r.hosts[2])
	r.run("Replace a server")
	load.AwaitMore()
	r.run("Upgrade")
	require.Contains(t, r.log(r.hosts[0])+r.log(r.hosts[1])+r.log(r.hosts[2]), "handing over the lead")
	old := r.serial(r.hosts[1])
	r.run("Renew the certificate")
	testcluster.WaitFor(t, "the new certificate", func() bool { return r.serial(r.hosts[1]) != old })
	load.AwaitMore()
	load.StopAndCheck()

	r.run("Revoke a token")
	testcluster.WaitFor(t, "the token to be refused", func() bool {
		_, err := etl.GetJob(testcluster.Context(t), &gavelv1.GetJobRequest{Job: "etl/load"})
		return client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED
	})

	highest := acquireNew(testcluster.Context(t), t, admin, "before the disaster")
	r.destroy(r.hosts[1])
	r.destroy(r.hosts[2])
	for _, heading := range []string{"Lost quorum", "Restore a backup"} {
		require.Regexp(t, `(?s)Whatever the cluster decided after that is lost.*etl/load`, r.run(heading))
		_, err := admin.RenewJob(testcluster.Context(t), &gavelv1.RenewJobRequest{Job: "etl/load", Epoch: load.Epoch})
		require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_FENCED, client.Reason(err))
		epoch := acquireNew(testcluster.Context(t), t, admin, heading)
		require.Greater(t, epoch, highest)
		highest = epoch
	}
	require.Len(t, r.done, len(r.blocks)-1, "a section of the runbook was not run")
	r.requireNoSecretWasShown()
}

func acquireNew(ctx context.Context, t *testing.T, c *client.Client, job string) uint64 {
	reply, err := c.AcquireJob(ctx, &gavelv1.AcquireJobRequest{Job: job, Driver: "d"})
	require.NoError(t, err)
	return reply.GetEpoch()
}

func (r *runbook) requireNoSecretWasShown() {
	shown := r.printed + r.log(r.hosts[0]) + r.log(r.hosts[1]) + r.log(r.hosts[2])
	require.NotContains(r.t, shown, "DATA RACE")
	keys, _ := filepath.Glob(r.path("keys/*/*.key"))
	tokens, _ := filepath.Glob(r.path("keys/*/token"))
	require.Len(r.t, tokens, 2)
	for _, path := range append(keys, tokens...) {
		text, err := os.ReadFile(path)
		require.NoError(r.t, err)
		secret := regexp.MustCompile(`[\w+/-]{40,}`).Find(text)
		require.NotContains(r.t, shown, string(secret), path)
	}
}
