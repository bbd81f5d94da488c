package run

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/gavel/gavel/driver"
)

const (
	// guardName has no "gavel" in it, so that a kill of Gavel by name spares the guard.
	guardName = "task-guard"
	// guardRest lets notes collect in the pipe, so that the guard does not wake for each one.
	guardRest = 20 * time.Millisecond
)

// The guard is this same program, started under another name. It is detected in init, since tasks are also run by programs
// with other main functions, such as tests.
func init() {
	if len(os.Args) == 1 && os.Args[0] == guardName {
		keepGuard(os.Stdin)
		os.Exit(0)
	}
}

// guard is a second process that kills the running tasks, and removes their files, if the driver's process is killed. The
// kernel would kill at most each task's first process.
type guard struct {
	process *exec.Cmd
	notes   *gob.Encoder
}

// guardNote is about the task that writes in Dir. Group is its process group, or 0 until it has started.
type guardNote struct {
	Dir   string
	Group int
	Ended bool
}

func startGuard() (*guard, error) {
	program, err := ownProgram()
	if err != nil {
		return nil, err
	}
	// The guard gets an empty environment. If this run is itself a task of another run, that run's guard would otherwise
	// recognize this guard by its variables, and kill it.
	process := &exec.Cmd{Path: program, Args: []string{guardName}, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	pipe, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{process: process, notes: gob.NewEncoder(pipe)}, process.Start()
}

func (g *guard) note(n guardNote) {
	_ = g.notes.Encode(n) // If someone has killed the guard, the tasks can still run.
}

// dismiss stops the guard. Call it after every task has ended.
func (g *guard) dismiss() {
	_, _ = g.process.Process.Kill(), g.process.Wait()
}

// keepGuard reads notes until their pipe closes, which happens however the driver dies. It then kills the tasks that were
// running, and removes their files.
func keepGuard(from io.Reader) {
	groups := map[string]int{}
	buffered := bufio.NewReaderSize(from, 64<<10)
	for notes := gob.NewDecoder(buffered); ; {
		var n guardNote
		if notes.Decode(&n) != nil {
			break
		}
		if groups[n.Dir] = n.Group; n.Ended {
			delete(groups, n.Dir)
		}
		if buffered.Buffered() == 0 {
			time.Sleep(guardRest)
		}
	}
	variables := map[string]bool{}
	for dir, group := range groups {
		if variables[dirVariable+"="+dir] = true; group > 0 {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
	killHoldersOf(variables)
	for dir := range groups {
		_ = errors.Join(os.RemoveAll(dir), os.RemoveAll(driver.Task{Dir: dir}.TempPath())) // The next run sweeps what is left.
	}
}
