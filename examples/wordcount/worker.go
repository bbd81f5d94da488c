package main

import (
	"context"
	"crypto/rand"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/gavel/gavel/cluster"
)

// worker stands for one host. It runs tasks, serves their shuffle files, and embeds the host's agent.
type worker struct {
	host, address, dir string
	notice, delay      time.Duration
	silent             bool
}

func (w *worker) run(servers []string) (err error) {
	told, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if w.dir, err = os.MkdirTemp("", "wordcount"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(w.dir) }()
	listener, err := net.Listen("tcp", w.address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: w.routes(), ReadHeaderTimeout: time.Minute}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()
	log.Printf("listening on %s", w.address)
	if w.silent {
		<-told.Done()
		time.Sleep(w.notice)
		return nil
	}

	// The shuffle files are deleted when this process ends, so each start has a new boot id and counts as a reboot.
	agent, err := cluster.OpenAgent(cluster.AgentConfig{Host: w.host, Join: servers, BootID: rand.Text()})
	if err != nil {
		return err
	}
	defer agent.Close()
	<-told.Done()
	stop() // A second signal ends the process at once.
	agent.Decommission(w.notice, "told to stop")
	log.Printf("leaving within %s", w.notice)
	timeLeft, cancel := context.WithTimeout(context.Background(), w.notice)
	defer cancel()
	if err := agent.AwaitRelease(timeLeft); timeLeft.Err() == nil {
		return err
	}
	return nil // The notice has run out, so the worker leaves even if a job still needs it.
}
