// Three drivers that each embed a node, with no other server. One runs the job; kill it, and another finishes.
//
//	go run ./examples/embedded -bind 127.0.0.1:7700 -data-dir out/a
//	go run ./examples/embedded -bind 127.0.0.1:7710 -data-dir out/b
//	go run ./examples/embedded -bind 127.0.0.1:7720 -data-dir out/c
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/driver"
)

func main() {
	config := cluster.Config{Expect: 3}
	flag.StringVar(&config.Bind, "bind", "", "this node's API address")
	flag.StringVar(&config.DataDir, "data-dir", "", "this node's data directory")
	join := flag.String("join", "127.0.0.1:7700,127.0.0.1:7710,127.0.0.1:7720", "all three API addresses")
	out := flag.String("out", "out/cubes", "the output directory, which all three must see")
	flag.Parse()
	config.Join = strings.Split(*join, ",")

	node, err := cluster.Open(config)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	if err = drive(ctx, node, *out); err == nil {
		log.Print("the job is done; serving until Ctrl-C, since the others need a quorum to learn that")
		<-ctx.Done()
	}
	stop()
	if err := errors.Join(err, node.Close()); err != nil {
		log.Fatal(err)
	}
}

func drive(ctx context.Context, node *cluster.Node, out string) error {
	job, err := driver.Acquire(ctx, node.Client(), "cubes", driver.Options{TTL: 2 * time.Second})
	if errors.Is(err, driver.ErrAlreadySucceeded) {
		return nil
	} else if err != nil {
		return err
	}
	defer job.Release()

	stage := driver.Stage{Name: "write", Partitions: 20, Fingerprint: "v1", Parallel: 2}
	_, err = job.Write(stage, driver.Output{Dir: out}, func(_ context.Context, task driver.Task) error {
		n := task.Partition
		log.Printf("computing partition %d", n)
		time.Sleep(200 * time.Millisecond) // Stands for real work.
		return os.WriteFile(filepath.Join(task.Dir, fmt.Sprintf("part-%05d", n)), fmt.Appendln(nil, n*n*n), 0o666)
	})
	if err != nil {
		return err
	}
	return job.Finish()
}
