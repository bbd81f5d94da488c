// Package child starts copies of the running program, which act as the gavel command. So nothing need be built or
// installed, and the servers are of the very version that the program was built with.
package child

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gavel/gavel/internal/cli"
	"github.com/gavel/gavel/jepsen/internal/disk"
)

const (
	// roleVariable makes the program a child. Its descriptor 3 is a socket to the parent, which sends it clock offsets.
	roleVariable = "GAVEL_JEPSEN_CHILD"
	plainRole    = "plain"
	diskRole     = "disk"
)

// A child never reaches the program's own main, or its tests.
func init() {
	if role := os.Getenv(roleVariable); role != "" {
		os.Exit(run(role))
	}
}

func run(role string) int {
	parent := os.NewFile(3, "parent")
	syscall.CloseOnExec(3)
	var offset atomic.Int64
	readOffset := func() {
		var nanos int64
		if binary.Read(parent, binary.BigEndian, &nanos) != nil {
			os.Exit(1) // The parent has died.
		}
		offset.Store(nanos)
	}
	readOffset()
	go func() {
		for {
			readOffset()
		}
	}()
	if err := errors.Join(os.Unsetenv(roleVariable), handOverDisk(role)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	clock := func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	return cli.Program{Stdout: os.Stdout, Stderr: os.Stderr, Clock: clock}.Run(os.Args[1:])
}

func handOverDisk(role string) error {
	if role != diskRole {
		return nil
	}
	listener, err := disk.HandOver()
	if err != nil {
		return err
	}
	return errors.Join(syscall.Sendmsg(3, []byte{0}, syscall.UnixRights(listener), nil, 0), syscall.Close(listener))
}

// Config describes a child.
type Config struct {
	// Args are the gavel command's.
	Args []string
	// Log is the file that its output is added to.
	Log string
	// Disk may be nil, which leaves its writes alone.
	Disk        *disk.Disk
	ClockOffset time.Duration
}

// Process is a child. It ends with its parent.
type Process struct {
	command *exec.Cmd
	control *net.UnixConn
	log     string
	logFrom int64
	exited  chan struct{}
}

// Start gives the child none of the caller's GAVEL_ variables.
func Start(config Config) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(config.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	p := &Process{command: exec.Command(self, config.Args...), control: control, log: config.Log, exited: make(chan struct{})}
	p.logFrom, _ = log.Seek(0, io.SeekEnd)
	role := plainRole
	if config.Disk != nil {
		role = diskRole
	}
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GAVEL_") })
	p.command.Env = append(inherited, roleVariable+"="+role, "GORACE=atexit_sleep_ms=0")
	p.command.Stdout, p.command.Stderr, p.command.ExtraFiles = log, log, []*os.File{theirs}
	// Its own process group keeps Ctrl-C from reaching it. If it is paused when the parent dies, the system then sends it SIGHUP and
	// SIGCONT.
	p.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.SetClockOffset(config.ClockOffset)
	if err := errors.Join(p.command.Start(), theirs.Close()); err != nil {
		return nil, errors.Join(err, control.Close())
	}
	reaped := make(chan struct{})
	go func() {
		_ = p.command.Wait() // Status gives it.
		close(reaped)
	}()
	listener := -1
	if config.Disk != nil {
		listener = receiveDescriptor(control)
	}
	go func() {
		if listener >= 0 {
			config.Disk.Serve(listener, reaped)
		}
		<-reaped
		_ = control.Close()
		close(p.exited)
	}()
	return p, nil
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // Another child must not inherit them.
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "child"), os.NewFile(uintptr(fds[1]), "parent")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// receiveDescriptor returns -1 if the child has exited instead, with the cause in its log.
func receiveDescriptor(from *net.UnixConn) int {
	space := make([]byte, syscall.CmsgSpace(4))
	_, n, _, _, _ := from.ReadMsgUnix(make([]byte, 1), space)
	if messages, _ := syscall.ParseSocketControlMessage(space[:n]); len(messages) == 1 {
		if fds, _ := syscall.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0]
		}
	}
	return -1
}

// SetClockOffset moves a server's clock away from the true time.
func (p *Process) SetClockOffset(offset time.Duration) {
	_ = binary.Write(p.control, binary.BigEndian, int64(offset)) // It may have exited.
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

// Exited is closed once the process has ended.
func (p *Process) Exited() <-chan struct{} {
	return p.exited
}

// Status waits for the end, and returns the exit status, or -1 after a signal.
func (p *Process) Status() int {
	<-p.exited
	return p.command.ProcessState.ExitCode()
}

// Output is what this process has added to its log so far.
func (p *Process) Output() string {
	log, err := os.Open(p.log)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	text, _ := io.ReadAll(io.NewSectionReader(log, p.logFrom, 1<<62))
	return string(text)
}

var crashMark = regexp.MustCompile(`(?m)^(panic: |fatal error: |WARNING: DATA RACE)`)

// Crash is the start of a panic's or a race's report, or empty if there was none.
func (p *Process) Crash() string {
	output := p.Output()
	if at := crashMark.FindStringIndex(output); at != nil {
		return fmt.Sprintf("%.2000s", output[at[0]:])
	}
	return ""
}
