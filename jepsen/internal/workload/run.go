package workload

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gavel/gavel/jepsen/internal/child"
	"github.com/gavel/gavel/jepsen/internal/history"
)

const (
	runPartitions     = 16
	superviseInterval = 20 * time.Millisecond
)

// runTask writes its attempt's name in two files, one of which is also named for it. So no two attempts agree in a byte or a name,
// and any mixing shows. While the gate directory exists, the first two attempts to remove a subdirectory of it wait half done, until
// it is gone.
const runTask = `echo "$GAVEL_TASK_ATTEMPT" > "$GAVEL_TASK_DIR/side-$GAVEL_TASK_ATTEMPT"
if [ -d "$1" ] && { rmdir "$1/1" || rmdir "$1/2"; } 2>/dev/null; then while [ -d "$1" ]; do sleep 0.05; done; fi
sleep 0.3
echo "$GAVEL_TASK_ATTEMPT"`

// Runs is the end-to-end workload: one job after another, each by two copies of "gavel run". Its faults may be
// injected from any goroutine.
type Runs struct {
	dir string

	mu     sync.Mutex
	copies [2]*child.Process
}

// NewRuns keeps inputs, outputs and logs under a directory.
func NewRuns(dir string) *Runs {
	return &Runs{dir: dir}
}

// Work is the workload.
func (r *Runs) Work(ctx context.Context, env Env) error {
	input := filepath.Join(r.dir, "input")
	if err := errors.Join(os.MkdirAll(r.dir, 0o777), os.WriteFile(input, nil, 0o666)); err != nil {
		return err
	}
	defer r.Signal(syscall.SIGKILL, 0, 1)
	for number := 1; ; number++ {
		job := fmt.Sprint("run-", number)
		if err := r.runJob(ctx, env, job, input); err != nil {
			return fmt.Errorf("job %s: %w", job, err)
		}
		select {
		case <-env.Healed:
			return nil
		default:
		}
	}
}

func (r *Runs) runJob(ctx context.Context, env Env, job, input string) error {
	out := filepath.Join(r.dir, job)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	winners := make(chan map[int][]string, 1)
	go func() { winners <- watchWinners(watching, env, job) }()
	args := slices.Concat(
		[]string{"run", "--job", job, "--out", out, "--ttl", "500ms", "--parallel", "3", "--speculate", "--connect-timeout", "24h"},
		slices.Repeat([]string{input}, runPartitions), []string{"--", "sh", "-c", runTask, "sh", r.gate()})
	if env.Credentials != "" {
		args = slices.Insert(args, 1, "--credentials", env.Credentials)
	}
	if err := r.supervise(ctx, env, args); err != nil {
		return err
	}
	stopWatching()
	files, err := readOutput(out)
	if err != nil {
		return err
	}
	env.Recorder.Add(history.Record{Output: &history.Output{Job: job, Partitions: runPartitions, End: env.Recorder.Now(), Winners: <-winners, Files: files}})
	return os.RemoveAll(out)
}

// supervise starts each copy again until it reports success. So the output is read only once no deposed driver is left to spoil it.
func (r *Runs) supervise(ctx context.Context, env Env, args []string) error {
	var servers string
	for succeeded := [2]bool{}; !succeeded[0] || !succeeded[1]; time.Sleep(superviseInterval) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if now := strings.Join(env.Addresses(), ","); now != servers {
			servers = now
			r.Signal(syscall.SIGKILL, 0, 1)
		}
		for i := range succeeded {
			if succeeded[i] {
				continue
			}
			var err error
			if succeeded[i], err = r.tend(i, slices.Insert(slices.Clone(args), 1, "--servers", servers)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Runs) tend(i int, args []string) (succeeded bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.copies[i]
	if p == nil {
		r.copies[i], err = child.Start(child.Config{Args: args, Log: filepath.Join(r.dir, fmt.Sprintf("driver%d.log", i+1))})
		return false, err
	}
	select {
	case <-p.Exited():
	default:
		return false, nil
	}
	r.copies[i] = nil
	status, output := p.Status(), p.Output()
	if crash := p.Crash(); crash != "" {
		return false, fmt.Errorf("gavel run crashed: %s", crash)
	} else if deposed := status == 1 && strings.Contains(output, "taken over"); status > 0 && !deposed {
		return false, fmt.Errorf("gavel run exited with %d: %s", status, output[max(0, len(output)-2000):])
	}
	return status == 0, nil
}

// Signal signals copy 0, copy 1 or both. Either may be the driver or the standby.
func (r *Runs) Signal(signal syscall.Signal, copies ...int) (found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, i := range copies {
		if r.copies[i] != nil {
			r.copies[i].Signal(signal)
			found = true
		}
	}
	return found
}

// Driver is the copy that is not waiting as a standby, as far as their logs tell.
func (r *Runs) Driver() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.copies[0] == nil {
		return 1
	}
	lines := strings.Split(strings.TrimSpace(r.copies[0].Output()), "\n")
	if strings.Contains(lines[len(lines)-1], "standby") {
		return 1
	}
	return 0
}

func (r *Runs) gate() string {
	return filepath.Join(r.dir, "gate")
}

// PauseAttempts stops the next two attempts halfway, until Heal.
func (r *Runs) PauseAttempts() error {
	return errors.Join(os.MkdirAll(filepath.Join(r.gate(), "1"), 0o777), os.MkdirAll(filepath.Join(r.gate(), "2"), 0o777))
}

// Heal resumes the drivers and the attempts.
func (r *Runs) Heal() error {
	r.Signal(syscall.SIGCONT, 0, 1)
	return os.RemoveAll(r.gate())
}

func readOutput(dir string) (map[string]string, error) {
	files := map[string]string{}
	return files, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "_gavel" {
			return fs.SkipDir
		} else if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(content)
		return err
	})
}
