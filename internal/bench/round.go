// Package bench is the workload of "gavel bench" and of the comparison with etcd: callers race to commit partitions,
// and the first committer of each wins.
package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// ManifestBytes is the size of each commit's manifest.
	ManifestBytes = 100
	// contestedEvery is how often a partition gets a second attempt.
	contestedEvery = 10
)

// Request is one attempt's request to commit a partition.
type Request struct {
	Partition, Attempt int32
}

// Manifest is different for each request.
func (r Request) Manifest() []byte {
	manifest := make([]byte, ManifestBytes)
	binary.BigEndian.PutUint32(manifest, uint32(r.Partition))
	binary.BigEndian.PutUint32(manifest[4:], uint32(r.Attempt))
	return manifest
}

// requestOf gives the request with this ticket, which is its place in the round. Two attempts at one partition get
// consecutive tickets, so that two callers send them at once.
func requestOf(ticket int) Request {
	group, place := int32(ticket/(contestedEvery+1)), int32(ticket%(contestedEvery+1))
	return Request{Partition: group*contestedEvery + min(place, contestedEvery-1), Attempt: place / contestedEvery}
}

// Ledger is a set of partitions, at first all free, in the system that is timed.
type Ledger interface {
	// Commit tells whether a request has won. Callers are numbered from 0.
	Commit(ctx context.Context, caller int, request Request) (won bool, err error)
	// Winners reads back the manifest of each partition that is committed.
	Winners(ctx context.Context, visit func(partition int32, manifest []byte)) error
	// Drop frees the room that the partitions take.
	Drop(ctx context.Context) error
}

// Round is one run of callers at a ledger.
type Round struct {
	ledger Ledger
	// calls and won are by ticket.
	calls []Call
	won   []bool
}

// NewRound makes a round that uses at most the given number of partitions, which must be a multiple of ten.
func NewRound(ledger Ledger, partitions int) *Round {
	tickets := partitions + partitions/contestedEvery
	return &Round{ledger: ledger, calls: make([]Call, tickets), won: make([]bool, tickets)}
}

// Run has callers make one call at a time each, until stop ends or the partitions run out. It waits for the calls under way.
func (r *Round) Run(ctx, stop context.Context, callers int) (Sample, error) {
	group, ctx := errgroup.WithContext(ctx)
	var tickets atomic.Int64
	started := time.Now()
	for caller := range callers {
		group.Go(func() (err error) {
			for began := time.Since(started); stop.Err() == nil; {
				ticket := int(tickets.Add(1) - 1)
				if ticket >= len(r.calls) {
					break
				} else if r.won[ticket], err = r.ledger.Commit(ctx, caller, requestOf(ticket)); err != nil {
					return fmt.Errorf("committing partition %d: %w", requestOf(ticket).Partition, err)
				}
				ended := time.Since(started)
				r.calls[ticket], began = Call{Ended: ended, Took: ended - began}, ended
			}
			return nil
		})
	}
	err := group.Wait()
	made := min(int(tickets.Load()), len(r.calls))
	r.won = r.won[:made]
	return newSample(started, r.calls[:made]), err
}

// Check must be called after Run. It fails unless each partition that was requested had one winner, and the ledger
// holds exactly the winners' manifests.
func (r *Round) Check(ctx context.Context) error {
	// winners has a bit for each attempt that was told that it had won.
	var winners []uint8
	for ticket, won := range r.won {
		request := requestOf(ticket)
		if request.Attempt == 0 {
			winners = append(winners, 0)
		}
		if won {
			winners[request.Partition] |= 1 << request.Attempt
		}
	}
	stored := make([]bool, len(winners))
	var wrong error
	err := r.ledger.Winners(ctx, func(partition int32, manifest []byte) {
		if int(partition) >= len(winners) {
			wrong = fmt.Errorf("partition %d is committed, and nobody asked to commit it", partition)
			return
		}
		stored[partition] = true
		if won := winners[partition]; won != 1 && won != 2 {
			wrong = fmt.Errorf("partition %d has no winner or two", partition)
		} else if !bytes.Equal(manifest, Request{Partition: partition, Attempt: int32(won - 1)}.Manifest()) {
			wrong = fmt.Errorf("partition %d does not hold its winner's manifest", partition)
		}
	})
	if err != nil {
		return fmt.Errorf("reading the winners: %w", err)
	}
	for partition, found := range stored {
		if !found {
			return fmt.Errorf("partition %d was decided, and is not committed", partition)
		}
	}
	return wrong
}

// System makes ledgers.
type System interface {
	NewLedger(ctx context.Context, partitions int) (Ledger, error)
}

// Measure runs rounds of the given number of partitions, until their times add up to duration.
// Each round is checked and dropped, which is not timed.
func Measure(ctx context.Context, system System, partitions, callers int, duration time.Duration) (total Sample, _ error) {
	for total.Elapsed < duration {
		ledger, err := system.NewLedger(ctx, partitions)
		if err != nil {
			return total, err
		}
		round := NewRound(ledger, partitions)
		stop, cancel := context.WithTimeout(ctx, duration-total.Elapsed)
		sample, err := round.Run(ctx, stop, callers)
		if cancel(); err != nil {
			return total, err
		} else if err := round.Check(ctx); err != nil {
			return total, err
		} else if err := ledger.Drop(ctx); err != nil {
			return total, err
		}
		total.Add(sample)
	}
	return total, nil
}
