package run

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/gavel/gavel/internal/fileio"
)

const (
	// keptStderrBytes is how much of the end of an attempt's stderr is kept.
	keptStderrBytes = 64 << 10
	// killPatience is the time from SIGTERM to SIGKILL, and then from SIGKILL to giving up on the command's output.
	killPatience = 2 * time.Second
	// lingerNotice is how long to wait for a command's leftover processes before warning of them.
	lingerNotice = 5 * time.Second
)

var errTimedOut = errors.New("timed out")

// processEvents are the moments in a command's life that its caller acts on.
type processEvents struct {
	started func(group int)
	// lingering is called if the command has exited, but other processes still hold its output open.
	lingering func()
}

// CommandError is a command that ended badly.
type CommandError struct {
	// Err gives the exit status, the signal or the timeout.
	Err error
	// Stderr is the end of what it wrote there.
	Stderr []byte
}

func (e *CommandError) Error() string { return e.Err.Error() }

// Detail gives the end of stderr, which package driver adds to the job's history.
func (e *CommandError) Detail() string { return string(e.Stderr) }

// execute runs a command in a session of its own, and returns the end of its stderr. Like a shell's $(...), it waits
// for every process that shares the command's output, since one in the background may still be writing. It then kills
// the rest of the command's process group. Standard output goes through a pipe, so a failed write cannot go unnoticed.
func execute(ctx context.Context, command *exec.Cmd, stdout io.Writer, events processEvents) ([]byte, error) {
	outReader, outWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer outReader.Close()
	errReader, errWriter, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, outWriter.Close())
	}
	defer errReader.Close()
	command.Stdout, command.Stderr, command.SysProcAttr = outWriter, errWriter, processAttributes()
	if err := errors.Join(command.Start(), outWriter.Close(), errWriter.Close()); err != nil {
		return nil, err
	}
	events.started(command.Process.Pid)

	var stderr []byte
	var copyErr error
	var readers sync.WaitGroup
	readers.Go(func() { stderr = readEnd(errReader, keptStderrBytes) })
	readers.Go(func() {
		if _, copyErr = fileio.Copy(stdout, outReader); copyErr != nil {
			_ = outReader.Close() // Or the command would wait for a reader for ever.
		}
	})

	// If the command fails, its leftover processes are stopped as they are after a cancellation.
	ctx, stop := context.WithCancel(ctx)
	ended, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		<-ctx.Done()
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			_ = syscall.Kill(-command.Process.Pid, signal)
			select {
			case <-ended:
			case <-time.After(killPatience):
			}
		}
		_, _ = outReader.Close(), errReader.Close() // A process that left the group may hold the other ends.
	}()

	exitErr := command.Wait()
	if exitErr != nil {
		stop()
	}
	notice := time.AfterFunc(lingerNotice, events.lingering)
	readers.Wait()
	notice.Stop()
	interrupted := context.Cause(ctx)
	close(ended)
	stop()
	<-stopped

	switch {
	case copyErr != nil && !errors.Is(copyErr, os.ErrClosed):
		return stderr, fmt.Errorf("saving its output: %w", copyErr)
	case errors.Is(interrupted, errTimedOut):
		return stderr, &CommandError{Err: interrupted, Stderr: stderr}
	case exitErr != nil:
		return stderr, &CommandError{Err: exitErr, Stderr: stderr}
	}
	return stderr, interrupted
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
