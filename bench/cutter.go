package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gavel/gavel/internal/wire"
)

// cutter relays what is sent to the servers, and can hold back all that passes between one and the others.
// Clients still reach that one.
type cutter struct {
	servers []*server
	// cut is nil, or the server that is cut off.
	cut   atomic.Pointer[server]
	life  context.Context
	close context.CancelFunc
}

func newCutter(servers []*server) *cutter {
	c := &cutter{servers: servers}
	c.life, c.close = context.WithCancel(context.Background())
	return c
}

// listen must be called after the servers have started. It knows them by their process ids, so none may restart afterwards.
func (c *cutter) listen(ports []uint16) error {
	byPid := map[int]*server{}
	for _, s := range c.servers {
		byPid[s.command.Process.Pid] = s
	}
	for _, s := range c.servers {
		for _, port := range ports {
			listener, err := net.Listen("tcp4", at(s.public, port))
			if err != nil {
				return err
			}
			context.AfterFunc(c.life, func() { _ = listener.Close() })
			go func() {
				for {
					caller, err := listener.Accept()
					if err != nil {
						return
					}
					go c.relay(caller, ownerOf(caller, byPid), s, port)
				}
			}()
		}
	}
	return nil
}

func (c *cutter) relay(caller net.Conn, from, to *server, port uint16) {
	defer caller.Close()
	callee, err := net.Dial("tcp4", at(to.private, port))
	if err != nil {
		return
	}
	defer callee.Close()
	hold := func() {
		for from != nil && slices.Contains([]*server{from, to}, c.cut.Load()) && c.life.Err() == nil {
			time.Sleep(pollInterval)
		}
	}
	pump := func(into, outOf net.Conn) {
		_, _ = io.Copy(wire.Watched{Writer: into, Before: hold}, outOf)
		hold()
		_ = into.Close()
	}
	go pump(callee, caller)
	pump(caller, callee)
}

// ownerOf finds the server at the far end of a connection, or nil. etcd gives no other way to tell.
func ownerOf(conn net.Conn, byPid map[int]*server) *server {
	hex := func(address net.Addr) string {
		tcp := address.(*net.TCPAddr)
		ip := tcp.IP.To4()
		return fmt.Sprintf("%02X%02X%02X%02X:%04X", ip[3], ip[2], ip[1], ip[0], tcp.Port)
	}
	table, _ := os.ReadFile("/proc/net/tcp")
	_, row, found := strings.Cut(string(table), ": "+hex(conn.RemoteAddr())+" "+hex(conn.LocalAddr())+" ")
	if !found {
		return nil
	}
	row, _, _ = strings.Cut(row, "\n")
	const inodeColumn = 6
	socket := "socket:[" + strings.Fields(row)[inodeColumn] + "]"
	for pid, s := range byPid {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == socket {
				return s
			}
		}
	}
	return nil
}
