// A complete driver with failover. Start it twice against a cluster, and kill the first: the second finishes the job.
//
//	go run ./cmd/gavel dev
//	go run ./examples/client -out out/squares
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

func main() {
	servers := flag.String("servers", "127.0.0.1:7600,127.0.0.1:7610,127.0.0.1:7620", "the cluster's API addresses")
	out := flag.String("out", "out/squares", "the output directory")
	flag.Parse()
	if err := run(strings.Split(*servers, ","), *out); err != nil {
		log.Fatal(err)
	}
	log.Print("the job is done")
}

func run(servers []string, out string) error {
	c, err := client.New(client.Config{Servers: servers})
	if err != nil {
		return err
	}
	defer c.Close()

	// This waits as a standby for as long as another copy has the job.
	job, err := driver.Acquire(context.Background(), c, "squares", driver.Options{TTL: 2 * time.Second})
	if errors.Is(err, driver.ErrAlreadySucceeded) {
		return nil
	} else if err != nil {
		return err
	}
	defer job.Release()

	stage := driver.Stage{Name: "write", Partitions: 20, Fingerprint: "v1", Parallel: 2}
	_, err = job.Write(stage, driver.Output{Dir: out}, func(_ context.Context, task driver.Task) error {
		log.Printf("computing partition %d", task.Partition)
		time.Sleep(200 * time.Millisecond) // Stands for real work.
		name := filepath.Join(task.Dir, fmt.Sprintf("part-%05d", task.Partition))
		return os.WriteFile(name, fmt.Appendln(nil, task.Partition*task.Partition), 0o666)
	})
	if err != nil {
		return err
	}
	return job.Finish()
}
