package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/backup"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/wire"
)

const (
	// earliestFloor is the start of 2026, in Unix nanoseconds. A clock before it was never set.
	earliestFloor = 1_767_225_600e9
	// highestFloor leaves room within the signed numbers of other languages.
	highestFloor = math.MaxInt64 / 4 * 3
	// floorSpread keeps two rebuilds that were given one floor from sharing a cluster id and epochs.
	floorSpread = 1 << 44
)

// RebuildConfig describes a restore or a recovery. Either leaves a cluster of one, which empty servers then join.
type RebuildConfig struct {
	// DataDir must not be in use.
	DataDir string
	// Floor is below every epoch and fencing token to come, and must be above every one ever given. The default is the
	// date in Unix nanoseconds, which no cluster outruns. Set it only if the clock was ahead at an earlier rebuild.
	Floor uint64
	// DryRun only reads.
	DryRun bool
}

// Rebuilt says what a restore or a recovery has kept.
type Rebuilt struct {
	// ClusterID is the new one.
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
	if entries, err := entriesOf(config.DataDir); config.DataDir == "" || err != nil || len(entries) > 0 {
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
	return done, withDataDir(config.DataDir, func(d *dataDir) error {
		d.identity.FormerAddresses = file.Header.GetAddresses()
		return d.rebuild(file.State, done)
	})
}

// Recover turns the data directory of a server whose cluster has lost its quorum for good into a cluster of its own.
// It keeps every entry that the server has, committed or not.
func Recover(config RebuildConfig) (*Rebuilt, error) {
	if _, err := os.Stat(filepath.Join(config.DataDir, databaseFile)); err != nil {
		return nil, fmt.Errorf("%q is not a server's data directory: %w", config.DataDir, err)
	}
	done := &Rebuilt{}
	return done, withDataDir(config.DataDir, func(d *dataDir) error {
		state, err := d.replay(done)
		if err != nil {
			return err
		} else if err := done.supersede(state, d.identity.GetClusterId(), config.Floor); err != nil || config.DryRun {
			return err
		}
		return d.rebuild(state, done)
	})
}

func withDataDir(path string, do func(*dataDir) error) error {
	d, err := openDataDir(path, hclog.NewNullLogger())
	if err == nil {
		err = errors.Join(do(d), d.store.Close())
	}
	if err != nil {
		return inDataDir(path, err)
	}
	return nil
}

// supersede takes its floor from the clock, and not from the state: the same backup may be restored again, after a first
// restore has given epochs that nothing here knows of.
func (r *Rebuilt) supersede(state *fsm.State, formerID string, floor uint64) error {
	now := time.Now()
	switch r.Floor = uint64(max(0, now.UnixNano())); {
	case floor == 0 && (r.Floor < earliestFloor || r.Floor > highestFloor):
		return fmt.Errorf("the new epochs start from the date, and %s is not a likely one: set the clock, or give --floor", now.Format(time.DateOnly))
	case floor != 0 && (floor < max(r.Floor, earliestFloor) || floor > highestFloor):
		return fmt.Errorf("the floor must be from %d, which is the date in Unix nanoseconds, to %d", max(r.Floor, earliestFloor), highestFloor)
	case floor != 0:
		r.Floor = floor + rand.Uint64N(floorSpread)
	}
	if err := state.Supersede(r.Floor, now.UnixNano()); err != nil {
		return fmt.Errorf("the floor of the new epochs is too low, since %w: set the clock, or give a far higher --floor", err)
	}
	r.ClusterID, r.Unfinished = wire.Successor(formerID, r.Floor), slices.Collect(state.Unfinished())
	return nil
}

// replay gives the state after the last entry, and notes which that is.
func (d *dataDir) replay(last *Rebuilt) (*fsm.State, error) {
	newest, err := d.newestSnapshot()
	if err != nil {
		return nil, err
	}
	state := &fsm.State{}
	if newest.Index > 0 {
		if state, last.AsOf, err = d.readSnapshot(newest.ID); err != nil {
			return nil, unusable(filepath.Join(snapshotsDir, newest.ID), err)
		}
	}
	last.Term, last.Index = newest.Term, newest.Index
	// A server that has installed a snapshot may still have a tail that it overruled.
	var joint raft.Log
	if err := d.store.GetLog(newest.Index, &joint); err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return nil, unusable(databaseFile, err)
	}
	overruled := joint.Index != 0 && joint.Term != newest.Term
	err = d.store.eachEntry(newest.Index, func(log *raft.Log) (err error) {
		if overruled = overruled || log.Term < last.Term; overruled {
			return nil
		}
		if last.Term, last.Index = log.Term, log.Index; log.Type == raft.LogCommand {
			last.AsOf = time.Unix(0, fsm.EntryDate(log.Data))
			_, err = state.Apply(log.Data)
		}
		return err
	})
	if err := cmp.Or(err, fsm.Built().Check(state)); err != nil {
		return nil, unusable(databaseFile, err)
	} else if d.identity.GetClusterId() == "" || last.AsOf.IsZero() {
		return nil, errors.New("it holds none of a cluster's decisions: recover another server, or restore a snapshot")
	}
	return state, nil
}

func (d *dataDir) readSnapshot(id string) (_ *fsm.State, written time.Time, _ error) {
	var term, index, unixMillis int64
	_, _ = fmt.Sscanf(id, "%d-%d-%d", &term, &index, &unixMillis) // Raft's name for it. The date is only for people.
	_, content, err := d.snapshots.Open(id)
	if err != nil {
		return nil, written, fmt.Errorf("it is damaged: %w", err)
	}
	defer content.Close()
	state, err := fsm.Restore(content)
	return state, time.UnixMilli(unixMillis), err
}

// rebuild can be cut short at any point: no server starts here until the last step.
func (d *dataDir) rebuild(state *fsm.State, as *Rebuilt) error {
	d.identity.Rebuilding = true
	lastIndex, indexErr := d.store.LastIndex()
	if err := cmp.Or(indexErr, d.saveIdentity()); err != nil {
		return err
	}
	term, err := d.store.GetUint64([]byte(termKey))
	if err != nil && !errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return err
	}
	index, term := max(as.Index, lastIndex)+1, max(as.Term, term)+1
	sink, err := createSnapshot(d.snapshots, &raft.SnapshotMeta{Index: index, Term: term, Configuration: configurationOf(d.identity.GetId()), ConfigurationIndex: index})
	if err != nil {
		return err
	} else if err := state.Snapshot().Save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	} else if err := sink.Close(); err != nil {
		return err
	} else if err := errors.Join(d.store.DeleteRange(0, index), d.store.SetUint64([]byte(termKey), term)); err != nil {
		return err
	}
	former := d.identity.GetFormerAddresses()
	for _, peer := range d.identity.GetPeers() {
		former = append(former, peer.GetApiAddress())
	}
	d.identity = &storedv1.Identity{Id: d.identity.GetId(), Boot: d.identity.GetBoot(), ClusterId: as.ClusterID, Unproven: true, FormerAddresses: former}
	return d.saveIdentity()
}
