package publish

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// publisher takes a sealed stage through the log's last two entries: publish, and mark.
type publisher struct {
	*Write
	fingerprint string
	plan        *gavelv1.Plan
	files       []*gavelv1.StagedFile
	// listed has the same files, in the form that SuccessFile lists them in.
	listed []File
	// justChecked is set if this driver checked the winners' files just before it sealed the stage, and need not check again.
	justChecked bool
}

// Publish seals the stage if it is open, places its files, and ends it. An earlier driver may already have done any part of
// that. An open stage must just have passed [Write.CheckWinners].
func (w *Write) Publish(ctx context.Context, fingerprint string, open bool) ([]File, error) {
	p := &publisher{Write: w, fingerprint: fingerprint, listed: []File{}, justChecked: open}
	if err := p.seal(ctx, open); err != nil {
		return nil, err
	}
	var mark entry
	err := p.log.fromLast(ctx, func(last entry) (err error) {
		mark, err = p.advance(ctx, last)
		p.justChecked = false
		return err
	})
	if err != nil {
		return nil, err
	}
	p.step("marked")
	if err := p.forgetEarlierPublishes(ctx, mark); err != nil {
		p.logger.Warn("cannot remove the records of earlier publishes", "error", err)
	}
	result, err := resultOf(mark.GetMarker())
	if err == nil {
		err = p.stage.End(result)
	}
	if err != nil {
		return nil, err
	}
	p.step("ended")
	return p.listed, nil
}

// seal seals the stage and then reads the winners again, since only the seal makes them final.
func (p *publisher) seal(ctx context.Context, open bool) (err error) {
	var plan []byte
	if open {
		if plan, err = p.Write.plan(ctx); err != nil {
			return err
		}
		p.step("planned")
	}
	if plan, err = p.stage.Seal(plan); err != nil {
		return err
	}
	p.step("sealed")
	winners, err := p.stage.Winners()
	if err != nil {
		return err
	}
	for _, winner := range winners {
		m, err := p.payloads.decodeManifest(ctx, winner)
		if err != nil {
			return err
		}
		p.files, p.listed = append(p.files, m.GetFiles()...), append(p.listed, filesOf(winner.Partition, m)...)
	}
	p.names = names{}
	if err := p.names.add(p.listed); err != nil {
		return err
	}
	p.plan, err = p.payloads.decodePlan(ctx, plan, p.names)
	return err
}

// advance continues the publish from the log's last entry. It gives the mark entry once SuccessFile is in place.
func (p *publisher) advance(ctx context.Context, last entry) (_ entry, err error) {
	if err := p.checkOwner(last.GetWriter(), p.self); err != nil {
		return entry{}, err
	}
	switch last.GetKind() {
	case kindPublish:
		err = p.carryOut(ctx, last)
	case kindMark:
		if err = p.carryOut(ctx, last); !errors.Is(err, ErrMissing) {
			return last, err
		}
		// The staged SuccessFile was lost. It is made again, provided that the data files are all there.
		_, err = p.stillStaged(ctx, p.staging, p.files)
	default:
		last, err = p.publish(ctx, last)
	}
	if err != nil {
		return entry{}, err
	}
	return p.mark(ctx, last)
}

// publish checks for whatever could stop the publish halfway, appends the publish entry, and carries it out.
func (p *publisher) publish(ctx context.Context, last entry) (_ entry, err error) {
	staged := p.files
	if !p.justChecked {
		if staged, err = p.stillStaged(ctx, p.staging, p.files); err != nil {
			return entry{}, err
		}
	}
	if err := errors.Join(p.checkNothingAppeared(ctx, staged), p.checkSparkIsIdle(ctx)); err != nil {
		return entry{}, err
	}

	e := last.next(kindPublish, p.self)
	e.Scope = wholeOutput
	work := publication{Changes: &gavelv1.Changes{Files: p.files}, staging: p.staging, entryDir: p.log.entryDir(e)}
	for _, name := range p.plan.GetRemovals() {
		work.Removals = append(work.Removals, &gavelv1.Removal{Name: name})
	}
	if err := p.store.prepare(ctx, work); err != nil {
		return entry{}, err
	}
	if err := p.log.writeListing(ctx, e, listing{Format: successFormat, Files: p.listed, Fingerprint: p.fingerprint}); err != nil {
		return entry{}, err
	}
	if err := p.log.writeChanges(ctx, e, work.Changes); err != nil {
		return entry{}, err
	}
	if err := p.append(ctx, e); err != nil {
		return entry{}, err
	}
	p.step("logged")
	return e, p.store.apply(ctx, work, staged)
}

// checkNothingAppeared keeps a file that someone has added since the plan from being replaced without permission.
func (p *publisher) checkNothingAppeared(ctx context.Context, staged []*gavelv1.StagedFile) error {
	if p.overwrite {
		return p.store.checkWay(ctx, names{SuccessFile: {}}, nil, true)
	}
	coming := names{}
	for _, file := range staged {
		coming[file.GetName()] = nameUse{}
	}
	if !p.markedByFirstRelease(ctx) {
		coming[SuccessFile] = nameUse{}
	}
	earlier, err := p.earlierOutput(ctx)
	if err != nil {
		return err
	}
	return p.store.checkWay(ctx, coming, p.replaceable(earlier), false)
}

// markedByFirstRelease tells whether a driver of the first release has already written this stage's SuccessFile.
func (p *publisher) markedByFirstRelease(ctx context.Context) bool {
	found, err := p.store.read(ctx, SuccessFile)
	if err != nil {
		return false
	}
	success, err := listing{Format: successFormat, Files: p.listed}.encode()
	return err == nil && slices.Equal(found, success)
}

// mark stages SuccessFile, appends the mark entry, and places the file. The file cannot be staged earlier: on S3, the
// delete of the old SuccessFile would win over an upload that began before the delete.
func (p *publisher) mark(ctx context.Context, last entry) (entry, error) {
	e := last.next(kindMark, p.self)
	content := listing{Format: successFormat, Files: p.listed}
	if p.inBucket() {
		content.Nonce = e.GetNonce()
	}
	data, err := content.encode()
	if err != nil {
		return entry{}, err
	} else if p.emptySuccess {
		data = nil
	}
	attempt := "mark-" + e.GetNonce()
	dir, err := p.store.attemptDir(p.staging, attempt)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, SuccessFile), data, 0o666)
	}
	if err != nil {
		return entry{}, err
	}
	staged, err := p.store.stage(ctx, p.staging, dir, func(files []*gavelv1.StagedFile) error {
		if len(files) != 1 {
			return fmt.Errorf("%q was changed by another program", dir)
		}
		return nil
	})
	if err != nil {
		return entry{}, err
	}
	e.Marker = staged[0]
	e.Marker.Attempt = attempt
	p.step("drafted")
	if err := p.append(ctx, e); err != nil {
		return entry{}, err
	}
	p.step("logged the mark")
	return e, p.store.place(ctx, p.staging, e.GetMarker())
}

// append confirms the driver's epoch, by sealing again, and then appends. The log was read before the confirmation, so if
// the entry's number is still free, no later driver has acted yet.
func (p *publisher) append(ctx context.Context, e entry) error {
	if _, err := p.stage.Seal(nil); err != nil {
		return err
	}
	return p.log.append(ctx, e)
}

// forgetEarlierPublishes removes the entry directories of earlier publishes. It keeps this publish's, whose changes tell the
// next job what to remove.
func (p *publisher) forgetEarlierPublishes(ctx context.Context, mark entry) error {
	own, err := p.log.lastPublish(ctx, mark)
	if err != nil {
		return err
	}
	if !p.inBucket() {
		err = p.store.removeAll(ctx, firstListingsDir)
	}
	return errors.Join(err, p.log.sweepWork(ctx, mark, own))
}
