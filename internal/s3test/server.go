// Package s3test runs an S3 server on loopback, and a proxy that adds delays, faults and AWS's precedence rule.
//
// The server is SeaweedFS. Tests that need it have the build tag s3.
package s3test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/cenkalti/backoff/v5"
)

// Every server has this region and these dummy keys.
const (
	Region    = "us-east-1"
	AccessKey = "testkey"
	SecretKey = "testsecret"
)

const identities = `{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
	"credentials": [{"accessKey": "` + AccessKey + `", "secretKey": "` + SecretKey + `"}]}]}`

// watchdog is a shell script that execs its arguments, and kills them once standard input closes, as it does when the
// parent dies. Before the kill it removes the sockets that SeaweedFS makes in /tmp, which no flag can move.
const watchdog = `exec 3<&0; (read -r _ <&3; rm -f $SOCKETS; kill -s KILL 0) & exec "$@"`

// Server is a SeaweedFS process with one bucket. It ends with its parent.
type Server struct {
	// Endpoint is the server's own URL, with no proxy.
	Endpoint string
	Bucket   *Bucket

	lifeline    *os.File
	exited      chan struct{}
	reservation net.Listener
}

// Start keeps the server's data and log in dir, and returns once objects can be written, after about 15 seconds.
func Start(dir string) (*Server, error) {
	weed, err := exec.LookPath("weed")
	if err != nil {
		return nil, fmt.Errorf("the S3 tests need SeaweedFS: run `micromamba create -p DIR -c conda-forge seaweedfs=4.18`, and add DIR/bin to PATH: %w", err)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o666); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "weed.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	ports, reservation, err := reservePorts()
	if err != nil {
		return nil, err
	}
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, reservation.Close())
	}
	defer stdin.Close()
	command := weedCommand(weed, ports)
	command.Dir, command.Stdin, command.Stdout, command.Stderr = dir, stdin, log, log
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, lifeline.Close(), reservation.Close())
	}
	s := &Server{Endpoint: "http://" + loopback(ports.s3), lifeline: lifeline, exited: make(chan struct{}), reservation: reservation}
	s.Bucket = &Bucket{Name: "gavel-test", Client: s.Client(newTransport())}
	go func() {
		_ = command.Wait() // It only ever ends by a kill or a failure, which its log explains.
		close(s.exited)
	}()
	if err := s.awaitWrite(); err != nil {
		text, _ := os.ReadFile(log.Name())
		return nil, errors.Join(fmt.Errorf("SeaweedFS did not start: %w; its log ends:\n%s", err, text[max(0, len(text)-2000):]), s.Close())
	}
	return s, nil
}

func weedCommand(weed string, ports ports) *exec.Cmd {
	command := exec.Command("/bin/sh", "-c", watchdog, "sh", weed, "-logtostderr", "server",
		"-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.peers=none", // Skips the election.
		"-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=100MiB",
		"-filer", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0",
		fmt.Sprint("-master.port=", ports.master), fmt.Sprint("-volume.port=", ports.volume),
		fmt.Sprint("-filer.port=", ports.filer), fmt.Sprint("-s3.port=", ports.s3))
	var sockets string
	for _, port := range ports.all() {
		sockets += fmt.Sprintf(" /tmp/seaweedfs-*-%d.sock", port)
	}
	// SeaweedFS would take keys and settings from the caller's environment.
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "SOCKETS=" + sockets, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	// The watchdog kills its process group, so the group must hold nothing else.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return command
}

// awaitWrite makes the bucket. The port answers before there is a volume to hold data, so only a write shows readiness.
func (s *Server) awaitWrite() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	const key = "ready"
	write := func() error { return s.Bucket.Put(ctx, "", map[string]string{key: key}) }
	_, err := backoff.Retry(ctx, func() (any, error) {
		select {
		case <-s.exited:
			return nil, backoff.Permanent(errors.New("it exited"))
		default:
		}
		_, err := s.Bucket.Client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &s.Bucket.Name},
			func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
		if _, exists := errors.AsType[*types.BucketAlreadyOwnedByYou](err); err != nil && !exists {
			return nil, err
		}
		return nil, write()
	}, backoff.WithBackOff(backoff.NewConstantBackOff(25*time.Millisecond)))
	if err != nil {
		return err
	}
	// Once the first write has made a volume, SeaweedFS holds all other writes until the volume is 15 seconds old, and no
	// flag shortens that. Waiting here keeps the stall out of tests' deadlines and benchmarks' times.
	if err := write(); err != nil {
		return err
	}
	_, err = s.Bucket.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.Bucket.Name, Key: aws.String(key)})
	return err
}

// Close kills the server, and waits for its end.
func (s *Server) Close() error {
	err := s.lifeline.Close()
	<-s.exited
	return errors.Join(err, s.reservation.Close())
}

// Client sends its requests through a transport, such as a Proxy. It reads no configuration and no instance metadata.
func (s *Server) Client(transport http.RoundTripper) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint:               &s.Endpoint,
		Region:                     Region,
		Credentials:                credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
		HTTPClient:                 &http.Client{Transport: transport},
		UsePathStyle:               true,
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	})
}

// Env points an AWS SDK at an endpoint, the server's or a proxy's. Appended to an environment, it hides the user's account.
func (s *Server) Env(endpoint string) []string {
	return []string{
		"AWS_ENDPOINT_URL=" + endpoint,
		"AWS_ENDPOINT_URL_S3=" + endpoint,
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false",
		"AWS_ACCESS_KEY_ID=" + AccessKey,
		"AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_REGION=" + Region,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}
