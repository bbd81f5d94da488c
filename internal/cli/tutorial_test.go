package cli

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

// The tutorial's commands run in one shell, on another loopback address. They must print each line of the tutorial's other
// blocks, in order.
func TestTutorialAsWritten(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has all of 127.0.0.0/8")
	}
	t.Parallel()
	text, err := os.ReadFile("../../docs/tutorial.md")
	require.NoError(t, err)
	var script, shown string
	for _, block := range regexp.MustCompile("(?s)```(sh)?\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		if block[1] == "sh" {
			script += block[2]
		} else {
			shown += block[2]
		}
	}
	address := fmt.Sprintf("127.%d.%d.204", 1+rand.IntN(254), rand.IntN(256))
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "gavel"), []byte(testcluster.Launcher(t)), 0o777))
	shell := exec.CommandContext(testcluster.Context(t), "bash", "-eu", "-c", strings.ReplaceAll(script, "127.0.0.1", address))
	shell.Dir, shell.Env = t.TempDir(), []string{"PATH=" + bin + ":" + os.Getenv("PATH")}
	shell.SysProcAttr, shell.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, testcluster.Patience/10
	printed, err := shell.CombinedOutput()
	if err != nil {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
	}
	require.NoError(t, err, "%s", printed)

	rest := string(printed)
	require.NotEmpty(t, shown)
	for line := range strings.Lines(shown) {
		var found bool
		_, rest, found = strings.Cut(rest, strings.TrimSpace(line))
		require.True(t, found, "%q is not in:\n%s", line, printed)
	}
}
