package testcluster

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// mainVariable makes a test binary act as the program that it tests.
const mainVariable = "TESTCLUSTER_MAIN"

// IsChild tells TestMain to run the program instead of the tests.
func IsChild() bool {
	return os.Getenv(mainVariable) != ""
}

// RunWaitingTests is m.Run for tests that mostly wait, on elections and leases. Unless told otherwise, it runs more of
// them at once than there are CPUs.
func RunWaitingTests(m *testing.M) int {
	_ = flag.Set("test.parallel", strconv.Itoa(max(5, runtime.GOMAXPROCS(0)))) // The command line is parsed later, and wins.
	return m.Run()
}

// Process is the program under test, which is usually a copy of the test binary.
type Process struct {
	t              testing.TB
	command        *exec.Cmd
	stdout, stderr string
	exited         chan struct{}
}

// Start starts a process, which is killed when the test ends. It gets none of the caller's GAVEL_ variables.
func Start(t testing.TB, dir string, environment []string, args ...string) *Process {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return StartProgram(t, self, dir, environment, args...)
}

// StartProgram is Start for another binary, such as an earlier release.
func StartProgram(t testing.TB, program, dir string, environment []string, args ...string) *Process {
	t.Helper()
	logs := t.TempDir()
	p := &Process{t: t, command: exec.Command(program, args...), exited: make(chan struct{})}
	p.stdout, p.stderr = filepath.Join(logs, "stdout"), filepath.Join(logs, "stderr")
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GAVEL_") {
			p.command.Env = append(p.command.Env, variable)
		}
	}
	p.command.Env = append(append(p.command.Env, mainVariable+"=1", "GORACE=atexit_sleep_ms=0"), environment...)
	stdout, stderr := create(t, p.stdout), create(t, p.stderr)
	defer stdout.Close()
	defer stderr.Close()
	p.command.Dir, p.command.Stdout, p.command.Stderr = dir, stdout, stderr
	if err := p.command.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.command.Wait() // Wait below gives the status.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		log := p.Stderr()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			t.Errorf("%.80v raced or panicked:\n%s", args, log)
		} else if t.Failed() {
			t.Logf("the end of the stderr of %.80q:\n%s", strings.Join(args, " "), log[max(0, len(log)-2000):])
		}
	})
	return p
}

// Launcher is a shell script that does what Start does.
func Launcher(t testing.TB) string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("#!/bin/sh\n%s=1 GORACE=atexit_sleep_ms=0 exec '%s' \"$@\"\n", mainVariable, self)
}

func create(t testing.TB, path string) *os.File {
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// Signal does nothing if the process has exited.
func (p *Process) Signal(signal syscall.Signal) {
	_ = p.command.Process.Signal(signal)
}

// Kill is kill -9, and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Exited tells whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-Context(p.t).Done():
		p.t.Fatal("gave up waiting for a process to exit")
	}
	return p.command.ProcessState.ExitCode()
}

// WaitForText returns once the process has printed something, on either stream.
func (p *Process) WaitForText(text string) {
	p.t.Helper()
	WaitFor(p.t, text, func() bool {
		exited := p.Exited()
		found := strings.Contains(p.Stderr(), text) || strings.Contains(p.Stdout(), text)
		if exited && !found {
			p.t.Fatalf("the process exited without printing %q", text)
		}
		return found
	})
}

// Stdout is what the process has printed so far.
func (p *Process) Stdout() string { return p.read(p.stdout) }

// Stderr is what the process has logged so far.
func (p *Process) Stderr() string { return p.read(p.stderr) }

func (p *Process) read(path string) string {
	data, err := os.ReadFile(path)
	if err != nil {
		p.t.Error(err)
	}
	return string(data)
}
