// A word count in two stages, on workers that may leave. Stop a worker with Ctrl-C, which gives notice, or with kill -9.
//
//	go run ./cmd/gavel dev
//	go run ./examples/wordcount worker -host w1 -listen 127.0.0.1:8001
//	go run ./examples/wordcount worker -host w2 -listen 127.0.0.1:8002
//	go run ./examples/wordcount driver -workers w1=127.0.0.1:8001,w2=127.0.0.1:8002 -out out/counts docs/*.md
package main

import (
	"flag"
	"log"
	"os"
	"strings"
	"time"
)

func main() {
	if len(os.Args) < 2 || os.Args[1] != "worker" && os.Args[1] != "driver" {
		log.Fatal("usage: wordcount worker|driver [flags]")
	}
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	servers := flags.String("servers", "127.0.0.1:7600,127.0.0.1:7610,127.0.0.1:7620", "the cluster's API addresses")
	var run func(servers []string) error
	if os.Args[1] == "worker" {
		w := &worker{}
		flags.StringVar(&w.host, "host", "", "the name of the host that this worker stands for")
		flags.StringVar(&w.address, "listen", "127.0.0.1:8001", "where to take tasks and serve shuffle files")
		flags.DurationVar(&w.notice, "notice", time.Minute, "how long to stay after Ctrl-C or SIGTERM, at most")
		flags.DurationVar(&w.delay, "delay", 0, "make each task this much slower, to leave time for stopping workers")
		flags.BoolVar(&w.silent, "no-agent", false, "tell Gavel nothing, so that the driver learns only from failed fetches")
		run = w.run
	} else {
		c := &count{}
		flags.StringVar(&c.job, "job", "wordcount", "the job's name")
		flags.StringVar(&c.out, "out", "out/counts", "the output directory")
		workers := flags.String("workers", "", "HOST=ADDRESS for each worker, with commas between")
		run = func(servers []string) error { return c.run(servers, strings.Split(*workers, ","), flags.Args()) }
	}
	_ = flags.Parse(os.Args[2:]) // It exits on an error.
	if err := run(strings.Split(*servers, ",")); err != nil {
		log.Fatal(err)
	}
}
