package publish

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Claim makes this writer the output's owner, unless it already is. It must come before any file is staged: tasks choose
// their own names, and on S3 another job's write to a name can win over an upload that began earlier.
//
// With resuming set, Claim fails if another writer owns the output. That suits a sealed stage, which cannot stage its files
// again.
func (w *Write) Claim(ctx context.Context, resuming bool) error {
	if err := w.store.open(ctx, w.staging); err != nil {
		return err
	}
	return w.log.fromLast(ctx, func(last entry) error {
		first, err := w.firstOwners(ctx)
		if err != nil {
			return err
		}
		owner := last.GetWriter()
		if len(first) > 0 {
			owner = first[0]
		}
		if err := w.checkTakable(owner, resuming); err != nil {
			return err
		}
		// If the stage is open but the log has this writer's publish, the cluster was restored from a backup. The writer
		// then starts over with a new claim.
		if !proto.Equal(last.GetWriter(), w.self) || !resuming && !last.is(kindClaim) {
			if last, err = w.appendClaim(ctx, last); err != nil {
				return err
			}
			w.step("claimed")
		}
		return w.evict(ctx, last, first)
	})
}

func (w *Write) checkTakable(owner *gavelv1.Writer, resuming bool) error {
	if resuming || owner.GetCluster() == w.self.GetCluster() && owner.GetRunId() > w.self.GetRunId() {
		return w.checkOwner(owner, w.self)
	}
	return w.checkClaimable(owner, w.self)
}

func (w *Write) appendClaim(ctx context.Context, last entry) (entry, error) {
	claim := last.next(kindClaim, w.self)
	err := w.carryOut(ctx, last)
	if errors.Is(err, ErrMissing) {
		// The files that the failed entry did place count as earlier files, which this writer's publish removes.
		claim.PreviousFailed, err = last.is(kindPublish), w.giveUp(ctx, last)
	}
	if err == nil && last.is(kindPublish) {
		err = w.CheckEmpty(ctx)
	}
	if err == nil {
		err = w.stage.Confirm()
	}
	if err == nil {
		err = w.log.append(ctx, claim)
	}
	return claim, err
}

func (w *Write) giveUp(ctx context.Context, e entry) error {
	if !e.is(kindPublish) {
		return nil
	}
	// Confirm the epoch first: a deposed driver must not give up a publish that its successor may yet repair.
	if err := w.stage.Confirm(); err != nil {
		return err
	}
	p, err := w.log.publication(ctx, e)
	if err != nil && !errors.Is(err, ErrMissing) {
		return err
	}
	return w.store.giveUp(ctx, p, sameJob(e.GetWriter(), w.self))
}

// evict finds this writer's claim in the log, notes the files that earlier writers published, and sweeps their staging.
func (w *Write) evict(ctx context.Context, last entry, former []*gavelv1.Writer) error {
	w.staging.claim, w.earlierFiles = 0, nil
	err := w.log.walkBack(ctx, last, func(e entry) (bool, error) {
		if w.staging.claim == 0 {
			if e.is(kindClaim) {
				w.staging.claim = e.number
			}
			return true, nil
		}
		if len(former) == 0 || !proto.Equal(former[len(former)-1], e.GetWriter()) {
			former = append(former, e.GetWriter())
		}
		if !e.is(kindPublish) {
			return true, nil
		}
		p, err := w.log.publication(ctx, e)
		if errors.Is(err, ErrMissing) {
			return false, nil // A later publish has replaced this one and all earlier ones.
		}
		w.earlierFiles = append(w.earlierFiles, p.GetFiles()...)
		return true, err
	})
	if err == nil && w.staging.claim == 0 {
		err = w.checkOwner(nil, w.self)
	}
	for _, writer := range former {
		switch {
		case err != nil || proto.Equal(writer, w.self):
		case sameJob(writer, w.self):
			err = w.store.sweep(ctx, stagingOf(writer), w.staging.claim)
		default:
			err = w.store.sweepRival(ctx, stagingOf(writer))
		}
	}
	if err != nil {
		return err
	}
	return w.fenceFirstRelease(ctx)
}
