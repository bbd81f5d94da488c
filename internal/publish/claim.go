package publish

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Claim makes the output this writer's, or finds that it is. It must come before any file is staged: tasks choose
// their own names, and on S3 another job's write to a name can win over an upload that began earlier.
//
// With resuming set it takes the output from nobody, as for a stage that is sealed and cannot stage its files again.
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
		// An open stage has published only if Gavel has since been restored from a backup. It then starts over.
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
		// Whatever it has placed is among the earlier files, which this writer removes.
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
	// A deposed driver has no business giving up what its successor may yet put right.
	if err := w.stage.Confirm(); err != nil {
		return err
	}
	p, err := w.log.publication(ctx, e)
	if err != nil && !errors.Is(err, ErrMissing) {
		return err
	}
	return w.store.giveUp(ctx, p, sameJob(e.GetWriter(), w.self))
}

// evict finds this writer's claim, notes what those before it published, and sweeps what they left.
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
			return false, nil // A later publish has replaced it, and all before it.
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
