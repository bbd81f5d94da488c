package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/publish"
)

const (
	placeholder   = "{}"
	dirVariable   = "GAVEL_TASK_DIR"
	inputVariable = "GAVEL_TASK_INPUT"
	indexVariable = "GAVEL_TASK_INDEX"
)

func takesPath(command []string) bool {
	return slices.ContainsFunc(command, func(arg string) bool { return strings.Contains(arg, placeholder) })
}

// tasks makes the files of one driver's attempts.
type tasks struct {
	spec     Spec
	work     *work
	reporter Reporter
	logger   hclog.Logger
	results  *results
	guard    *guard
	scripts  scriptWatch
}

func (t *tasks) run(ctx context.Context, task driver.Task) error {
	if edited, _ := t.scripts.editedScript(ctx); edited != "" && t.spec.Incremental { // Its result would be thrown away.
		return errEdited(edited)
	}
	key, err := t.reuse(ctx, task)
	reused := key != ""
	if err == nil && !reused {
		key, err = t.work.keyOf(task.Partition, !t.spec.Incremental), t.runCommand(ctx, task)
	}
	if err != nil {
		return err
	}
	in, name := t.work.Inputs[task.Partition], t.work.names[task.Partition]
	if after, err := readInput(ctx, in.Path, in); err != nil {
		return fmt.Errorf("cannot check that the input is unchanged: %w", err)
	} else if after.SHA256 != in.SHA256 {
		return driver.Permanent(errors.New("its input changed while the job was running"))
	}
	if err := keepStdout(task, name); err != nil {
		return err
	}
	edited, err := t.scripts.editedScript(ctx)
	if edited == "" && err == nil {
		edited, err = (&scriptWatch{scripts: slices.Clone(t.work.Sidecars[in.Path])}).editedScript(ctx)
	}
	switch {
	case edited != "" && t.spec.Incremental:
		return errEdited(edited)
	case edited != "" || err != nil || t.work.unverifiable || in.LinkedDir != "":
		return err
	}
	return t.record(key, task, reused)
}

func errEdited(path string) error {
	return driver.Permanent(fmt.Errorf("%q, which the command names, changed while the job was running. "+
		"If the tasks write it, name it only after > or inside a script, where --incremental does not look", path))
}

// reuse restores an earlier result for the task, and gives its key, or "" if there is none. A result whose task could see
// its index is valid only at the same index.
func (t *tasks) reuse(ctx context.Context, task driver.Task) (key string, _ error) {
	if !t.spec.Incremental {
		return "", nil
	}
	earlier := slices.Concat(t.results.earlier[t.work.keyOf(task.Partition, false)], t.results.earlier[t.work.keyOf(task.Partition, true)])
	for _, r := range earlier {
		if restored, err := t.results.restore(ctx, r, task); restored || err != nil {
			return r.Key, err
		}
	}
	if len(earlier) > 0 {
		t.logger.Warn("a task's earlier files are gone or altered, so it runs again", "input", t.work.Inputs[task.Partition].Path)
	}
	return "", nil
}

// record adds a result to the journal. It does so for a reused result too, since its standard output may have a new name.
func (t *tasks) record(key string, task driver.Task, reused bool) error {
	r, ok := describeResult(key, task.Dir, t.work.names[task.Partition])
	if !ok {
		return nil
	}
	if reused {
		t.results.reused.Store(task.Partition, true)
	} else if t.spec.Incremental && publish.InBucket(t.spec.Out) { // Keep local copies, since a pending upload cannot be read back.
		files := map[string]string{}
		for _, file := range r.Files {
			files[file.SHA256] = filepath.Join(task.Dir, file.Name)
		}
		if err := keep(t.results.keptDir, files); err != nil {
			return err
		}
	}
	return t.results.journal.add(r)
}

// runCommand writes standard output beside the task's directory and not in it, so that the command finds the directory empty.
func (t *tasks) runCommand(ctx context.Context, task driver.Task) error {
	path := t.work.Inputs[task.Partition].Path
	command := t.commandFor(path, task)
	if !takesPath(t.spec.Command) {
		stdin, err := os.Open(path)
		if err != nil {
			return err
		}
		defer stdin.Close()
		command.Stdin = stdin
	}
	stdout, err := os.OpenFile(task.TempPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if t.spec.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.spec.Timeout, fmt.Errorf("%w after %v", errTimedOut, t.spec.Timeout))
		defer cancel()
	}
	t.guard.note(guardNote{Dir: task.Dir})
	defer t.guard.note(guardNote{Dir: task.Dir, Ended: true})
	stderr, err := execute(ctx, command, stdout, processEvents{
		started: func(group int) { t.guard.note(guardNote{Dir: task.Dir, Group: group}) },
		lingering: func() {
			t.logger.Warn("a task has exited, but left a process that holds its output open; waiting for that", "input", path)
		},
	})
	if ctx.Err() != nil {
		killHoldersOf(map[string]bool{dirVariable + "=" + task.Dir: true})
	}
	if err := cmp.Or(err, stdout.Close()); err != nil {
		return err
	}
	if len(stderr) > 0 {
		t.reporter.Stderr(stderr)
	}
	return nil
}

func (t *tasks) commandFor(path string, task driver.Task) *exec.Cmd {
	// A leading dash would make the path an option, and a bare name would be looked up as a program.
	if strings.HasPrefix(path, "-") || t.spec.Command[0] == placeholder && !strings.Contains(path, "/") {
		path = "./" + path
	}
	args := make([]string, len(t.spec.Command))
	for i, arg := range t.spec.Command {
		args[i] = strings.ReplaceAll(arg, placeholder, path)
	}
	command := exec.Command(cmp.Or(t.work.program, args[0]))
	command.Args = args
	// Drop any inherited index, since this run may itself be a task of another run.
	command.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, indexVariable+"=") })
	attempt := task.String()
	if t.spec.Incremental { // The usual name contains the index, and a reused file could then have an earlier run's index in it.
		attempt = strings.ToLower(rand.Text())
	} else {
		command.Env = append(command.Env, indexVariable+"="+strconv.Itoa(task.Partition))
	}
	command.Env = append(command.Env, dirVariable+"="+task.Dir, inputVariable+"="+path, "GAVEL_TASK_ATTEMPT="+attempt)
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
