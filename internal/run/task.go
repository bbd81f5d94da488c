package run

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gavel/gavel/driver"
)

const (
	placeholder = "{}"
	// keptStderrBytes is how much of the end of an attempt's stderr is kept.
	keptStderrBytes = 64 << 10
	// killPatience is the time from SIGTERM to SIGKILL.
	killPatience = 2 * time.Second
)

// CommandError is a command that ended badly.
type CommandError struct {
	// Err gives the exit status or the signal.
	Err error
	// Stderr is the end of what it wrote there.
	Stderr []byte
}

func (e *CommandError) Error() string { return e.Err.Error() }

func takesPath(command []string) bool {
	return slices.ContainsFunc(command, func(arg string) bool { return strings.Contains(arg, placeholder) })
}

func (r *runner) runTask(ctx context.Context, task driver.Task) error {
	in := r.work.Inputs[task.Partition]
	command := r.commandFor(in.Path, task)
	if !takesPath(r.Command) {
		stdin, err := os.Open(in.Path)
		if err != nil {
			return err
		}
		defer stdin.Close()
		command.Stdin = stdin
	}
	// Beside the task's directory, so that the command finds that empty and may do as it likes there.
	stdout, err := os.OpenFile(task.TempPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	command.Stdout = stdout
	stderr, runErr := execute(ctx, command)
	if err := stdout.Close(); runErr != nil {
		return &CommandError{Err: runErr, Stderr: stderr}
	} else if err != nil {
		return err
	}
	if len(stderr) > 0 && ctx.Err() == nil {
		r.reporter.Stderr(stderr)
	}

	if after, err := readInput(ctx, in.Path, in); err != nil {
		return fmt.Errorf("cannot check that the input is unchanged: %w", err)
	} else if after.SHA256 != in.SHA256 {
		return driver.Permanent(errors.New("its input changed while the job was running"))
	}
	return keepStdout(task, r.work.names[task.Partition])
}

func (r *runner) commandFor(path string, task driver.Task) *exec.Cmd {
	// A leading dash would make the path an option, and a bare name would be looked up as a program.
	if strings.HasPrefix(path, "-") || r.Command[0] == placeholder && !strings.Contains(path, "/") {
		path = "./" + path
	}
	args := make([]string, len(r.Command))
	for i, arg := range r.Command {
		args[i] = strings.ReplaceAll(arg, placeholder, path)
	}
	command := exec.Command(cmp.Or(r.work.program, args[0]))
	command.Args = args
	command.Env = append(os.Environ(),
		"GAVEL_TASK_DIR="+task.Dir,
		"GAVEL_TASK_INPUT="+path,
		"GAVEL_TASK_INDEX="+strconv.Itoa(task.Partition),
		"GAVEL_TASK_ATTEMPT="+task.String(),
	)
	return command
}

func keepStdout(task driver.Task, name string) error {
	destination := filepath.Join(task.Dir, name)
	if _, err := os.Lstat(destination); err == nil {
		return driver.Permanent(fmt.Errorf("it wrote %q under $GAVEL_TASK_DIR, which is also the name of its standard output", name))
	}
	if strings.Contains(name, "/") {
		if err := os.MkdirAll(filepath.Dir(destination), 0o777); err != nil {
			return err
		}
	}
	return os.Rename(task.TempPath(), destination)
}

// execute runs a command in a process group of its own, and returns the end of its stderr. It waits for every process
// that shares that stderr, since one left in the background may still be writing the output.
func execute(ctx context.Context, command *exec.Cmd) ([]byte, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	command.Stderr, command.SysProcAttr = writer, processAttributes()
	if err := errors.Join(command.Start(), writer.Close()); err != nil {
		return nil, err
	}

	ended, stopped := make(chan struct{}), make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(stopped)
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGTERM)
		select {
		case <-ended:
		case <-time.After(killPatience):
		}
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		_ = reader.Close() // A process that left the group may hold the other end.
	})
	stderr := readEnd(reader, keptStderrBytes)
	err = command.Wait()
	if close(ended); !spare() {
		<-stopped
	}
	return stderr, err
}

// readEnd reads to the end, and returns at most the last limit bytes, marked if there were more.
func readEnd(from io.Reader, limit int) []byte {
	var kept bytes.Buffer
	dropped := 0
	for {
		_, err := io.CopyN(&kept, from, int64(limit))
		dropped += len(kept.Next(max(0, kept.Len()-limit)))
		if err != nil {
			break
		}
	}
	if dropped > 0 {
		return fmt.Appendf(nil, "[%d earlier bytes are left out]\n%s", dropped, kept.Bytes())
	}
	return kept.Bytes()
}
