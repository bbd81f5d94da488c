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
	// guardRest lets notes gather, so that the guard does not wake for each.
	guardRest = 20 * time.Millisecond
)

// The guard is this very program under another name. It starts here, since programs with other mains run tasks too.
func init() {
	if len(os.Args) == 1 && os.Args[0] == guardName {
		keepGuard(os.Stdin)
		os.Exit(0)
	}
}

// guard is a process that ends the running tasks, and removes their files, if this one is killed. The kernel would
// end at most each task's first process.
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
	// If this run is another's task, that one's guard would know this one by its environment, and kill it.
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

// dismiss comes after every task has ended.
func (g *guard) dismiss() {
	_, _ = g.process.Process.Kill(), g.process.Wait()
}

// keepGuard acts when the notes end, which they do however the driver dies.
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
