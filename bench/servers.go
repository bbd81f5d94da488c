package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	serverCount = 3
	// patience ends a run that hangs.
	patience     = 2 * time.Minute
	pollInterval = 10 * time.Millisecond
)

// workshop is the directory with both programs and all their data.
type workshop struct{ dir string }

// build makes each program with its own module's dependencies.
func (w workshop) build(ctx context.Context) error {
	for name, args := range map[string][]string{"gavel": {"..", "./cmd/gavel"}, "etcd": {".", "go.etcd.io/etcd/server/v3"}} {
		if output, err := exec.CommandContext(ctx, "go", "build", "-C", args[0], "-o", filepath.Join(w.dir, name), args[1]).CombinedOutput(); err != nil {
			return fmt.Errorf("cannot build %s (run this in the folder bench of a clone): %w: %s", name, err, output)
		}
	}
	return nil
}

// process is a program that can be killed and started again.
type process struct {
	args    []string
	log     string
	command *exec.Cmd
}

func (p *process) start() error {
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(p.args[0], p.args[1:]...)
	command.Env = []string{} // A GAVEL_ or ETCD_ variable would change a setting.
	command.Stdout, command.Stderr, command.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return err
	}
	p.command = command
	return nil
}

func (p *process) signal(signal syscall.Signal) error {
	return p.command.Process.Signal(signal)
}

func (p *process) kill() {
	if p.command != nil {
		_, _ = p.command.Process.Kill(), p.command.Wait() // Wait reports the kill.
		p.command = nil
	}
}

// server is one of a cluster's three.
type server struct {
	process
	dir string
	// Others reach it at public. It listens on private, which differs if a cutter stands between.
	public, private netip.Addr
}

func (s *server) diskBytes() (total int64) {
	_ = filepath.WalkDir(s.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil { // Snapshots come and go meanwhile.
			if info, err := entry.Info(); err == nil {
				total += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
		}
		return nil
	})
	return total
}

// cluster is three servers of either kind.
type cluster struct {
	dir     string
	servers []*server
	// cutter is nil unless the servers can be cut off.
	cutter *cutter
	// leads asks one server whether it leads. It fails unless that server is working.
	leads func(context.Context, *server) (bool, error)
}

// newCluster has addresses of its own within loopback, so that its ports are free.
func (w workshop) newCluster(cuttable bool) (*cluster, error) {
	dir, err := os.MkdirTemp(w.dir, "cluster")
	c, subnet := &cluster{dir: dir}, [2]byte{byte(1 + rand.IntN(254)), byte(rand.IntN(256))}
	for i := range byte(serverCount) {
		s := &server{dir: filepath.Join(dir, fmt.Sprint("s", i)), public: netip.AddrFrom4([4]byte{127, subnet[0], subnet[1], 1 + i})}
		if s.log, s.private = s.dir+".log", s.public; cuttable {
			s.private = netip.AddrFrom4([4]byte{127, subnet[0], subnet[1], 101 + i})
		}
		c.servers = append(c.servers, s)
	}
	if cuttable {
		c.cutter = newCutter(c.servers)
	}
	return c, err
}

func at(host netip.Addr, port uint16) string {
	return netip.AddrPortFrom(host, port).String()
}

func (c *cluster) gavelAddresses() (addresses []string) {
	for _, s := range c.servers {
		addresses = append(addresses, at(s.public, gavelPort))
	}
	return addresses
}

// start is given the ports on which the servers call each other. After a failure the cluster is closed.
func (c *cluster) start(ctx context.Context, ports ...uint16) (err error) {
	for _, s := range c.servers {
		err = errors.Join(err, s.start())
	}
	if c.cutter != nil && err == nil {
		err = c.cutter.listen(ports)
	}
	if err == nil {
		_, err = c.leader(ctx)
	}
	if err != nil {
		c.close()
	}
	return err
}

// leader waits until all servers work, and one leads.
func (c *cluster) leader(ctx context.Context) (leader *server, err error) {
	err = await(ctx, func(ctx context.Context) error {
		leader = nil
		for _, s := range c.servers {
			if leads, err := c.leads(ctx, s); err != nil {
				log, _ := os.ReadFile(s.log)
				return fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(log[max(0, len(log)-1000):])))
			} else if leads && leader != nil {
				return errors.New("two servers lead")
			} else if leads {
				leader = s
			}
		}
		if leader == nil {
			return errors.New("no server leads")
		}
		return nil
	})
	return leader, err
}

func (c *cluster) close() {
	if c.cutter != nil {
		c.cutter.close()
	}
	for _, s := range c.servers {
		s.kill()
	}
	_ = os.RemoveAll(c.dir)
}

// await tries until there is no error.
func await(ctx context.Context, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		soon, cancel := context.WithTimeout(ctx, time.Second)
		err := try(soon)
		if cancel(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
