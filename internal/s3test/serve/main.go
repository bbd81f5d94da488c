// Serve runs an S3 server behind a proxy, for tests in other languages:
//
//	serve DATA_DIRECTORY
//
// It prints one line of JSON when it is ready, and runs until its standard input closes or it gets SIGTERM.
// [s3test.Proxy.Listen] describes how to control the proxy.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/gavel/gavel/internal/s3test"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: serve DATA_DIRECTORY")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	server, err := s3test.Start(args[0])
	if err != nil {
		return err
	}
	defer server.Close()
	listener, err := s3test.NewProxy(server.Bucket).Listen(server.Endpoint)
	if err != nil {
		return err
	}
	defer listener.Close()
	err = json.NewEncoder(os.Stdout).Encode(map[string]string{
		"endpoint": listener.Endpoint, "direct": server.Endpoint, "bucket": server.Bucket.Name,
		"accessKey": s3test.AccessKey, "secretKey": s3test.SecretKey,
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
