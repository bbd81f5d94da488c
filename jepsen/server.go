package jepsen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/child"
	"github.com/gavel/gavel/jepsen/internal/disk"
	"github.com/gavel/gavel/jepsen/internal/network"
)

// Server is one "gavel server", through all its restarts.
type Server struct {
	cluster *Cluster
	index   int
	disk    *disk.Disk
	place   atomic.Pointer[network.Place]
	// leaving is this server's id, from when its removal was asked for until its data is gone.
	leaving atomic.Pointer[string]

	mu sync.Mutex
	// life is nil until the first start.
	life        *life
	clockOffset time.Duration
	wiped       bool
}

// life is one run of a server's process.
type life struct {
	*child.Process
	told atomic.Bool
	// over is closed once the process has ended and its ports are shut.
	over chan struct{}
}

func (l *life) running() bool {
	if l == nil {
		return false
	}
	select {
	case <-l.Exited():
		<-l.over
		return false
	default:
		return true
	}
}

// String is s1, s2 and so on.
func (s *Server) String() string {
	return fmt.Sprint("s", s.index+1)
}

// Address is the address of the server's API.
func (s *Server) Address() string {
	return s.place.Load().Advertised.String()
}

// DataDir is the server's data directory.
func (s *Server) DataDir() string {
	return filepath.Join(s.cluster.config.Dir, s.String())
}

// Log is all that the server has printed, in all its runs.
func (s *Server) Log() string {
	text, _ := os.ReadFile(s.DataDir() + ".log")
	return string(text)
}

// Status asks for the server's own view, bypassing any network fault. It fails soon if the server is paused or dead.
func (s *Server) Status(ctx context.Context) (*gavelv1.GetStatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	return s.cluster.remote.Status(ctx, s.place.Load().Bound.String(), nil)
}

// Running tells whether the process exists, paused or not.
func (s *Server) Running() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.life.running()
}

// Start starts the server, unless it is running, and returns once it listens or has exited.
func (s *Server) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.life.running() {
		s.cluster.note(s.start())
	}
}

func (s *Server) start() error {
	c, place := s.cluster, s.place.Load()
	if c.closed.Load() {
		return nil
	}
	config := child.Config{Log: s.DataDir() + ".log", ClockOffset: s.clockOffset, Args: append([]string{
		"server", "--data-dir", s.DataDir(), "--bind", place.Bound.String(), "--advertise", place.Advertised.Addr().String(),
		"--join", strings.Join(c.Addresses(), ","), "--expect", fmt.Sprint(len(c.servers)),
	}, c.config.Flags...)}
	if c.config.Secure {
		config.Args = append(config.Args, "--credentials", c.Credentials())
	}
	if c.config.DiskFaults {
		config.Disk = s.disk
	}
	refusals := s.disk.Refusals()
	process, err := child.Start(config)
	if err != nil {
		return err
	}
	awaitListener(process, place.Bound.String())
	proxy, err := c.network.Serve(s.index)
	if err != nil {
		process.Kill()
		return err
	}
	l := &life{Process: process, over: make(chan struct{})}
	s.life = l
	go func() {
		defer close(l.over)
		status := process.Status()
		proxy.Close()
		asTold, overDisk := l.told.Load() && status <= 0, status == 1 && s.disk.Refusals() > refusals
		removed := status == 1 && s.leaving.Load() != nil && strings.Contains(process.Output(), "was removed from its cluster")
		if crash := process.Crash(); crash != "" {
			c.note(fmt.Errorf("%s crashed: %s", s, crash))
		} else if !asTold && !overDisk && !removed {
			c.note(fmt.Errorf("%s exited by itself, with status %d: %s", s, status, tail(process.Output())))
		}
	}()
	return nil
}

func awaitListener(process *child.Process, address string) {
	for patience := time.After(startPatience); ; {
		if conn, err := net.Dial("tcp", address); err == nil {
			_ = conn.Close()
			return
		}
		select {
		case <-process.Exited():
			return
		case <-patience:
			return
		case <-time.After(pollInterval):
		}
	}
}

// Kill is kill -9. It returns once the process has ended.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(syscall.SIGKILL)
}

// Stop sends SIGTERM, and returns once the process has ended.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(syscall.SIGTERM)
}

func (s *Server) end(signal syscall.Signal) {
	if !s.life.running() {
		return
	}
	s.life.told.Store(true)
	s.life.Signal(signal)
	s.life.Signal(syscall.SIGCONT)
	select {
	case <-s.life.over:
	case <-time.After(startPatience):
		s.life.Signal(syscall.SIGQUIT) // It logs where it hangs.
		s.cluster.note(fmt.Errorf("%s did not stop within %v", s, startPatience))
		<-s.life.over
	}
}

// Pause freezes the process, as a long garbage collection or a stalled machine does.
func (s *Server) Pause() { s.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (s *Server) Resume() { s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.running() {
		s.life.Signal(signal)
	}
}

// SetClockOffset sets the server's date this far from the true one, also after a restart. Its monotonic clock is not affected.
func (s *Server) SetClockOffset(offset time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clockOffset = offset; s.life.running() {
		s.life.SetClockOffset(offset)
	}
}

// Disk is how a server's disk behaves. The zero value is healthy.
type Disk struct {
	// SyncDelay is added to each sync, until the next SetDisk.
	SyncDelay time.Duration
	// Failing gives each sync an I/O error, and Full refuses syncs and writes to the log. A server exits at either.
	Failing, Full bool
}

var errNoDiskFaults = errors.New("a disk fault was asked for without Config.DiskFaults")

// SetDisk lasts until the next call, also through a restart.
func (s *Server) SetDisk(condition Disk) {
	if !s.cluster.config.DiskFaults {
		s.cluster.note(errNoDiskFaults)
	}
	s.disk.Set(disk.Condition(condition))
}

// CutPower kills the server, and undoes every write to its log and votes that it had not synced.
func (s *Server) CutPower() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.end(syscall.SIGKILL); !s.cluster.config.DiskFaults {
		s.cluster.note(errNoDiskFaults)
	}
	s.cluster.note(s.disk.LoseUnsynced())
}

// Wipe kills the server, and starts it on an empty directory. Its data is set aside for Unwipe.
func (s *Server) Wipe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(syscall.SIGKILL)
	s.disk.Flush()
	if s.wiped {
		s.cluster.note(cmp.Or(os.RemoveAll(s.DataDir()), s.start()))
		return
	}
	s.wiped = true
	s.cluster.note(cmp.Or(os.Rename(s.DataDir(), s.DataDir()+".aside"), s.start()))
}

// Unwipe kills a server that was wiped, and starts it on the data that it had before.
func (s *Server) Unwipe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.wiped {
		return
	}
	s.end(syscall.SIGKILL)
	s.disk.Flush()
	s.wiped = false
	s.cluster.note(cmp.Or(os.RemoveAll(s.DataDir()), os.Rename(s.DataDir()+".aside", s.DataDir()), s.start()))
}
