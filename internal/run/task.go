package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gavel/gavel/driver"
)

const placeholder = "{}"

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
	stderr, err := execute(ctx, command, stdout, func() {
		r.logger.Warn("a task has exited, but left a process that holds its output open; waiting for that", "input", in.Path)
	})
	if err := cmp.Or(err, stdout.Close()); err != nil {
		return err
	}
	if len(stderr) > 0 {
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
