package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/datadir"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/backup"
	"github.com/gavel/gavel/internal/datacopy"
	"github.com/gavel/gavel/internal/protocol"
)

const (
	// earliestFloor is the start of 2026, in Unix nanoseconds. A clock before it was never set.
	earliestFloor = 1_767_225_600e9
	// highestFloor leaves room for epochs to rise within a signed 64-bit number, which other languages use.
	highestFloor = math.MaxInt64 / 4 * 3
	// floorSpread keeps two rebuilds that were given one floor from sharing a cluster id and epochs.
	floorSpread = 1 << 44
)

// RebuildConfig describes a restore or a recovery. Either leaves a cluster of one, which empty servers then join.
type RebuildConfig struct {
	// DataDir must not be in use.
	DataDir string
	// Floor is below every epoch and fencing token to come, and must be above every one ever given. The default is the date in Unix
	// nanoseconds, since no cluster gives out numbers faster than one a nanosecond. Set it only if the clock was ahead at an earlier
	// rebuild.
	Floor uint64
	// DryRun reports what would be kept, and changes nothing in DataDir. Recover then needs room for a temporary copy of it.
	DryRun bool
}

// Rebuilt says what a restore or a recovery has kept.
type Rebuilt struct {
	// ClusterID is the id of the new cluster.
	ClusterID string
	Floor     uint64
	// AsOf is the date of the backup, or of the survivor's last entry. Whatever was decided after it is lost.
	AsOf time.Time
	// Term and Index are of the survivor's last entry. The best survivor has the highest term, and then index.
	Term, Index uint64
	// Unfinished are the jobs whose drivers are now fenced.
	Unfinished []*gavelv1.GetJobResponse
}

// Restore makes a new or empty data directory from a file of [client.Client.SaveSnapshot].
func Restore(snapshotPath string, config RebuildConfig) (*Rebuilt, error) {
	if !datadir.IsEmpty(config.DataDir) {
		return nil, fmt.Errorf("a restore needs a new or empty data directory, and %q is not one", config.DataDir)
	}
	file, err := backup.Read(snapshotPath)
	if err != nil {
		return nil, err
	}
	done := &Rebuilt{AsOf: time.Unix(0, file.Header.GetTakenUnixNanos())}
	if err := done.supersede(file.State, file.Header.GetClusterId(), config.Floor); err != nil || config.DryRun {
		return done, err
	}
	return done, config.withDataDir(func(d *datadir.Dir) error {
		d.Identity.FormerAddresses = file.Header.GetAddresses()
		return d.Rebuild(file.State, datadir.LastEntry{}, done.ClusterID)
	})
}

// Recover turns the data directory of a server whose cluster has lost its quorum for good into a cluster of its own.
// It keeps every entry that the server has, committed or not.
func Recover(config RebuildConfig) (*Rebuilt, error) {
	if err := datadir.CheckExists(config.DataDir); err != nil {
		return nil, err
	}
	done := &Rebuilt{}
	return done, config.withDataDir(func(d *datadir.Dir) error {
		state, last, err := d.Replay()
		if done.Term, done.Index, done.AsOf = last.Term, last.Index, last.Date; err != nil {
			return err
		} else if err := done.supersede(state, d.Identity.GetClusterId(), config.Floor); err != nil || config.DryRun {
			return err
		}
		return d.Rebuild(state, last, done.ClusterID)
	})
}

// withDataDir opens the data directory, or for a dry run a copy of it.
func (c RebuildConfig) withDataDir(do func(*datadir.Dir) error) (err error) {
	doIn := func(path string) error {
		d, err := datadir.Open(path, hclog.NewNullLogger())
		if err != nil {
			return err
		}
		return errors.Join(do(d), d.Close())
	}
	if c.DryRun {
		err = datacopy.With(context.Background(), c.DataDir, doIn)
	} else {
		err = datadir.KeepOwner(c.DataDir, func() error { return doIn(c.DataDir) })
	}
	if err != nil {
		return datadir.Explain(c.DataDir, err)
	}
	return nil
}

// supersede takes its floor from the clock, and not from the state: the same backup may be restored again, after a first
// restore has given epochs that nothing here knows of.
func (r *Rebuilt) supersede(state *fsm.State, formerID string, floor uint64) error {
	now := time.Now()
	switch r.Floor = uint64(max(0, now.UnixNano())); {
	case floor == 0 && (r.Floor < earliestFloor || r.Floor > highestFloor):
		return fmt.Errorf("the new epochs start from the date, and the date %s looks wrong: set the clock, or give --floor", now.Format(time.DateOnly))
	case floor != 0 && (floor < max(r.Floor, earliestFloor) || floor > highestFloor):
		return fmt.Errorf("the floor must be from %d, which is the date in Unix nanoseconds, to %d", max(r.Floor, earliestFloor), highestFloor)
	case floor != 0:
		r.Floor = floor + rand.Uint64N(floorSpread)
	}
	if err := state.Supersede(r.Floor, now.UnixNano()); err != nil {
		return fmt.Errorf("the floor of the new epochs is too low, since %w: set the clock, or give a far higher --floor", err)
	}
	r.ClusterID, r.Unfinished = protocol.Successor(formerID, r.Floor), slices.Collect(state.Unfinished())
	return nil
}
