// Package suite is gavel-jepsen: it runs clients against a cluster under faults, and checks what they saw.
// It serves that command and the simulation, and may change. To test a driver, use package jepsen.
package suite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/s3test"
	"github.com/gavel/gavel/internal/wire"
	"github.com/gavel/gavel/jepsen"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/nemesis"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

const (
	historyFile     = "history.jsonl"
	runWorkload     = "run"
	driversWorkload = "drivers"
	// longRun has room for every fault several times over.
	longRun = 3 * time.Minute
)

// S3Workload names the workload that publishes to S3. It needs SeaweedFS, so it is not among [Workloads].
const S3Workload = "drivers-s3"

// Options describe a run.
type Options struct {
	// Dir must be new or empty.
	Dir  string
	Time time.Duration
	Seed uint64
	// Workloads and Faults are names that [Workloads] and [Faults] list, or S3Workload. An empty Faults means all the faults that
	// the workloads allow.
	Workloads, Faults []string
	Nftables, Secure  bool
	// Progress gets a line for each episode of faults.
	Progress io.Writer
}

// Workloads lists the names of the workloads that need nothing installed.
func Workloads() []string {
	return []string{"commits", "hosts", runWorkload, driversWorkload}
}

// Faults lists the faults' names.
func Faults() (names []string) {
	for _, kind := range nemesis.Kinds() {
		names = append(names, kind.Name)
	}
	return names
}

func (o Options) kinds() ([]nemesis.Kind, error) {
	for _, choice := range []struct {
		what         string
		given, known []string
	}{{"workload", o.Workloads, append(Workloads(), S3Workload)}, {"fault", o.Faults, Faults()}} {
		for _, name := range choice.given {
			if !slices.Contains(choice.known, name) {
				return nil, fmt.Errorf("there is no %s %q: choose from %s", choice.what, name, strings.Join(choice.known, ", "))
			}
		}
	}
	var kinds []nemesis.Kind
	for _, kind := range nemesis.Kinds() {
		asked, possible := slices.Contains(o.Faults, kind.Name), !kind.Driver || slices.Contains(o.Workloads, runWorkload)
		if asked && !possible {
			return nil, fmt.Errorf("the fault %s needs the workload %s", kind.Name, runWorkload)
		} else if asked || possible && len(o.Faults) == 0 {
			kinds = append(kinds, kind)
		}
	}
	return kinds, nil
}

// Run leaves a history for [Check]. An error means that there is no history. Whatever goes wrong with the cluster is recorded in the
// history instead.
func Run(ctx context.Context, o Options) error {
	kinds, err := o.kinds()
	switch entries, _ := os.ReadDir(o.Dir); {
	case err != nil:
		return err
	case len(o.Workloads) == 0 || o.Time <= 0:
		return errors.New("a run needs a workload, and a time above zero")
	case len(entries) > 0:
		return fmt.Errorf("%q is not empty: give a new directory, so that no earlier run is lost", o.Dir)
	}
	if o.Dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	workloads := inProcessWorkloads(o.Dir)
	if slices.Contains(o.Workloads, S3Workload) {
		server, err := s3test.Start(filepath.Join(o.Dir, "s3"))
		if err != nil {
			return fmt.Errorf("the workload %s: %w", S3Workload, err)
		}
		defer server.Close()
		workloads[S3Workload] = workload.DriversOnS3(server, filepath.Join(o.Dir, S3Workload))
	}
	cluster, err := jepsen.Open(ctx, jepsen.Config{
		Dir: filepath.Join(o.Dir, "cluster"), Nftables: o.Nftables, Secure: o.Secure, Flags: []string{"--snapshot-after", "32KiB"},
		DiskFaults: slices.ContainsFunc(kinds, func(kind nemesis.Kind) bool { return kind.Disk }),
	})
	if err != nil {
		return err
	}
	remote, driverDir, err := connect(cluster)
	if err != nil {
		return errors.Join(err, cluster.Close())
	}
	defer remote.Close()
	recorder, err := history.Create(filepath.Join(o.Dir, historyFile))
	if err != nil {
		return errors.Join(err, cluster.Close())
	}
	n := &nemesis.Nemesis{
		Cluster: cluster, Remote: remote, Runs: workload.NewRuns(filepath.Join(o.Dir, runWorkload)), Recorder: recorder, Kinds: kinds, Seed: o.Seed, OnEpisode: o.print,
	}
	workloads[runWorkload] = n.Runs.Work
	trial{
		run:       history.Run{Seed: o.Seed, Workloads: o.Workloads, Faulty: o.Time},
		env:       workload.Env{Recorder: recorder, Addresses: cluster.Addresses, Credentials: driverDir, Remote: remote, Dial: wire.DialFrom(nil), Seed: o.Seed},
		workloads: workloads,
		inject:    func(ctx context.Context) error { return n.Run(ctx, o.Time) },
	}.drive(ctx)
	if err := cluster.Close(); err != nil {
		recorder.Problemf("%v", err)
	}
	leftBehind := slices.ContainsFunc(kinds, func(kind nemesis.Kind) bool { return kind.Name == "left-behind" })
	installed := slices.ContainsFunc(cluster.Servers(), func(s *jepsen.Server) bool { return strings.Contains(s.Log(), "Installed remote snapshot") })
	if leftBehind && o.Time >= longRun && !installed {
		recorder.Problemf("no follower was ever left so far behind that it needed a snapshot")
	}
	return recorder.Close()
}

// connect gives the workloads tokens, as real clients have, and not the servers' certificate.
func connect(cluster *jepsen.Cluster) (admin *wire.Remote, driverDir string, _ error) {
	if cluster.Credentials() == "" {
		return wire.NewRemote(nil), "", nil
	}
	root := filepath.Dir(cluster.Credentials())
	authority, err := credentials.OpenAuthority(filepath.Join(root, credentials.AuthorityDir))
	if err != nil {
		return nil, "", err
	}
	driverDir = filepath.Join(root, "driver")
	if _, err := authority.IssueToken(driverDir, credentials.RoleDriver, "run-", 0); err != nil {
		return nil, "", err
	}
	store, err := credentials.Open(filepath.Join(root, credentials.AdminDir), credentials.Client, nil)
	return wire.NewRemote(store), driverDir, err
}

func (o Options) print(faults []history.Fault) {
	var told []string
	for _, fault := range faults {
		told = append(told, fmt.Sprintf("%s (%s)", fault.Kind, fault.Detail))
	}
	if len(told) > 0 {
		fmt.Fprintf(o.Progress, "%7.1fs  %s\n", faults[0].Start.Seconds(), strings.Join(told, " + "))
	}
}
