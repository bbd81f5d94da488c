package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

// count is the driver. To cope with hosts that leave, it only has to say how to copy an output: package driver does the rest.
type count struct {
	job, out  string
	texts     [][]byte
	addresses map[string]string
}

func (c *count) run(servers, workers, inputs []string) error {
	c.addresses = map[string]string{}
	for _, worker := range workers {
		host, address, ok := strings.Cut(worker, "=")
		if c.addresses[host] = address; !ok {
			return fmt.Errorf("-workers takes HOST=ADDRESS, not %q", worker)
		}
	}
	digest := sha256.New()
	for _, input := range inputs {
		text, err := os.ReadFile(input)
		if err != nil {
			return err
		}
		c.texts = append(c.texts, text)
		fmt.Fprintf(digest, "%x", sha256.Sum256(text))
	}
	fingerprint := fmt.Sprintf("%x", digest.Sum(nil))

	gavel, err := client.New(client.Config{Servers: servers})
	if err != nil {
		return err
	}
	defer gavel.Close()
	job, err := driver.Acquire(context.Background(), gavel, c.job, driver.Options{Takeover: true, CopyOutput: c.copyOutput, Logger: hclog.Default()})
	if err != nil {
		return err
	}
	defer job.Release()
	for host := range c.addresses {
		job.Hosts().AddExecutor(driver.Executor{Host: host}, 1)
	}

	maps := job.Shuffle(driver.Stage{Name: "map", Partitions: len(inputs), Fingerprint: fingerprint, OnExecutors: true}, c.mapTask)
	reduce := driver.Stage{Name: "reduce", Partitions: reducers, Fingerprint: fingerprint, OnExecutors: true, Sources: []*driver.Shuffle{maps}}
	if _, err := job.Write(reduce, driver.Output{Dir: c.out}, c.reduceTask); err != nil {
		return err
	}
	log.Printf("the counts are in %s", c.out)
	return job.Finish()
}

// mapTask's manifest is the URL of its shuffle files.
func (c *count) mapTask(ctx context.Context, task driver.Task) ([]byte, error) {
	return c.send(ctx, task, "map", c.texts[task.Partition])
}

// copyOutput makes a worker that is staying fetch a map task's files from a worker that is leaving.
func (c *count) copyOutput(ctx context.Context, to driver.Copy) ([]byte, error) {
	return c.send(ctx, driver.Task{Attempt: to.Attempt, Executor: to.Executor}, "copy", to.Original.GetManifest())
}

func (c *count) reduceTask(ctx context.Context, task driver.Task) error {
	var urls []byte
	for _, output := range task.Inputs[0] {
		urls = fmt.Appendf(urls, "%s/%d\n", output.GetManifest(), task.Partition)
	}
	counts, err := c.send(ctx, task, "reduce", urls)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(task.Dir, fmt.Sprintf("part-%05d", task.Partition)), counts, 0o666)
}

// send runs a task on its worker, and tells three kinds of failure apart: the worker's, an input's, and the task's own.
func (c *count) send(ctx context.Context, task driver.Task, stage string, input []byte) ([]byte, error) {
	url := fmt.Sprintf("http://%s/%s/%s", c.addresses[task.Executor.Host], stage, task.Attempt)
	got, err := call(ctx, http.MethodPost, url, bytes.NewReader(input))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrExecutorLost, err)
	}
	if missing, err := strconv.Atoi(got.missing); err == nil {
		return nil, &driver.FetchError{Partition: missing, Err: errors.New(strings.TrimSpace(string(got.body)))}
	} else if got.status != http.StatusOK {
		return nil, fmt.Errorf("status %d: %s", got.status, got.body)
	}
	return got.body, nil
}

type answer struct {
	status  int
	missing string
	body    []byte
}

func call(ctx context.Context, method, url string, input io.Reader) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, input)
	if err != nil {
		return answer{}, err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return answer{status: reply.StatusCode, missing: reply.Header.Get(missingHeader), body: body}, err
}
