package driver

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/durable"
)

const deskPrefix = "publisher-"

// publisher is one driver's pass at publishing a stage. It may find any part already done.
//
// A deposed driver can wake at any line. Its moves are harmless, since every driver makes the same ones. All else it
// does is a rename into or out of its desk, a directory named for its epoch. A driver makes its desk before Gavel
// confirms its epoch, and removes all earlier desks after. So by the time it acts, no earlier driver can.
// Another job is kept out likewise: it claims the directory before it sweeps this one's desks.
type publisher struct {
	*writer
	desk string
	// touched holds the directories whose names must be synced.
	touched map[string]bool
}

// publish seals the stage if it is open, in which case checked has the names of its winners' files, found intact.
func (w *writer) publish(checked names) ([]File, error) {
	p := &publisher{writer: w, desk: w.staging.path(deskPrefix + strconv.FormatUint(w.job.epoch, 10)), touched: map[string]bool{}}
	if err := durable.MkdirAll(p.desk, 0o777); err != nil {
		return nil, err
	}
	if err := p.output.checkOwned(p.self); err != nil {
		return nil, errors.Join(err, os.Remove(p.desk))
	}
	sealed, err := p.seal(checked)
	if err != nil {
		return nil, err
	}
	p.step("sealed")
	if err := p.removeEarlierDesks(); err != nil {
		return nil, err
	}
	moves, files, err := p.finalFiles(checked == nil)
	if err != nil {
		return nil, err
	}
	success, err := listing{Format: fileFormat, Files: files}.encode()
	if err != nil {
		return nil, err
	}
	if err := p.clear(sealed, success); err != nil {
		return nil, err
	}
	p.step("cleared")
	for _, file := range moves {
		if err := p.move(file); err != nil {
			return nil, err
		}
		p.step("moved", "file", file.Name)
	}
	if err := errors.Join(p.syncTouched(), p.checkInPlace(files)); err != nil {
		return nil, err
	}
	p.step("moved all")
	if err := p.place(SuccessFile, success); err != nil {
		return nil, err
	}
	p.step("marked")
	if err := p.end(success); err != nil {
		return nil, err
	}
	p.step("ended")
	return files, nil
}

func (p *publisher) step(name string, args ...any) {
	p.job.logger.Debug("publishing: "+name, args...)
}

func (p *publisher) inOutput(name string) string {
	return filepath.Join(p.output.Dir, name)
}

// seal returns the plan that counts, which is the first one given.
func (p *publisher) seal(checked names) (sealed plan, err error) {
	request := &gavelv1.SealStageRequest{Job: p.job.name, Epoch: p.job.epoch, Stage: p.stage.Name}
	if checked != nil {
		proposed, err := p.output.planFor(checked, p.job.logger)
		if err != nil {
			return sealed, err
		}
		if request.Plan, err = pack(proposed, string(p.staging), fmt.Sprintf("plan-%d", p.job.epoch)); err != nil {
			return sealed, err
		}
		p.step("planned")
	}
	reply, err := p.job.client.SealStage(p.job.ctx, request)
	if err != nil {
		return sealed, err
	}
	if err := unpack(reply.GetPlan(), string(p.staging), &sealed); err != nil {
		return sealed, fmt.Errorf("the sealed plan: %w", err)
	}
	return sealed, sealed.check()
}

func (p *publisher) removeEarlierDesks() error {
	entries, err := os.ReadDir(string(p.staging))
	for _, entry := range entries {
		number, isDesk := strings.CutPrefix(entry.Name(), deskPrefix)
		if epoch, notNumber := strconv.ParseUint(number, 10, 64); isDesk && notNumber == nil && epoch < p.job.epoch {
			err = errors.Join(err, removeAll(p.job.ctx, p.staging.path(entry.Name())))
		}
	}
	return err
}

// finalFiles reads the winners again, since only sealed ones are final. It makes sure that every file is staged or
// already in place before any old output is touched, and returns those still to move.
func (p *publisher) finalFiles(byContent bool) (moves []stagedFile, files []File, err error) {
	found, err := p.job.read(p.stage)
	if err != nil {
		return nil, nil, err
	}
	if len(found.GetSlots()) != p.stage.Partitions {
		return nil, nil, errStopped(p.stage.Name, found)
	}
	files = []File{}
	for _, winner := range found.GetSlots() {
		staged, err := p.staging.filesOf(winner)
		if err != nil {
			return nil, nil, err
		}
		for _, file := range staged {
			waiting, err := file.isAt(file.source, byContent)
			if err == nil && !waiting {
				err = p.checkMoved(file)
			} else if err == nil && !p.output.Overwrite {
				if err = p.output.checkWay(file.Name, false, nil); err != nil && p.checkMoved(file) == nil {
					err = nil // A deposed driver moved it just now.
				}
			}
			if err := errors.Join(err, p.job.ctx.Err()); err != nil {
				return nil, nil, err
			}
			if waiting {
				moves = append(moves, file)
			}
			files = append(files, file.File)
			p.touch(file.Name) // Also if it is in place: whoever moved it may not have lived to sync.
		}
	}
	return moves, files, names{}.add(files)
}

func (p *publisher) checkMoved(file stagedFile) error {
	there, err := file.isAt(p.inOutput(file.Name), true)
	if err == nil && !there {
		return fmt.Errorf("%w: it was being published, and %q is neither staged at %q nor in place", ErrOutputMissing, file.Name, file.source)
	}
	return err
}

// clear takes away the old output, its mark of success first.
func (p *publisher) clear(sealed plan, success []byte) error {
	if marked, err := os.ReadFile(p.inOutput(SuccessFile)); err != nil || !bytes.Equal(marked, success) {
		if err := p.output.checkWay(SuccessFile, false, nil); err != nil {
			return err
		}
		if err := errors.Join(p.remove(SuccessFile), durable.Sync(p.output.Dir)); err != nil {
			return err
		}
	}
	own := path.Join(listingsDir, hashBytes(success)+".json")
	if err := p.place(own, success); err != nil {
		return err
	}
	for _, name := range sealed.Remove {
		if err := p.remove(name); err != nil {
			return err
		}
		p.step("removed", "file", name)
	}
	if len(sealed.Remove) > 0 { // The listings must outlast what they list.
		if err := p.syncTouched(); err != nil {
			return err
		}
	}
	listings, err := p.output.listings()
	for _, name := range listings {
		if name != own {
			err = errors.Join(err, p.remove(name))
		}
	}
	return err
}

// remove takes a file out of the output directory, with the directories that are then empty.
func (p *publisher) remove(name string) error {
	info, err := os.Lstat(p.inOutput(name))
	if err == nil && !info.IsDir() {
		// Unlinked at once, since a rename onto another link to the same file does nothing.
		bin := filepath.Join(p.desk, "removed")
		if err = os.Rename(p.inOutput(name), bin); err == nil {
			err = os.Remove(bin)
		}
	}
	if _, noDesk := os.Stat(p.desk); noDesk != nil {
		return noDesk
	} else if err != nil && !absent(err) {
		return err
	}
	for dir := path.Dir(name); dir != "." && syscall.Rmdir(p.inOutput(dir)) == nil; {
		dir = path.Dir(dir)
	}
	p.touch(name)
	return nil
}

func (p *publisher) move(file stagedFile) error {
	destination := p.inOutput(file.Name)
	err := p.job.ctx.Err()
	if err == nil && path.Dir(file.Name) != "." {
		err = os.MkdirAll(filepath.Dir(destination), 0o777)
	}
	if err == nil {
		err = os.Rename(file.source, destination)
	}
	if errors.Is(err, os.ErrNotExist) {
		return p.checkMoved(file)
	} else if err != nil {
		return fmt.Errorf("cannot publish %q; clear the way and run again: %w", destination, err)
	}
	return nil
}

// checkInPlace keeps SuccessFile true where names are not what they seem, as on a file system that ignores case.
func (p *publisher) checkInPlace(files []File) error {
	spellings := map[string]int{}
	for _, file := range files {
		spellings[strings.ToLower(file.Name)]++
	}
	for _, file := range files {
		there, err := file.isAt(p.inOutput(file.Name), spellings[strings.ToLower(file.Name)] > 1)
		if err != nil || !there {
			return cmp.Or(err, fmt.Errorf("%w: %q was removed or replaced while it was being published", ErrOutputMissing, file.Name))
		}
	}
	return nil
}

// place writes a file of Gavel's own into the output directory, in one durable step.
func (p *publisher) place(name string, data []byte) error {
	draft, destination := filepath.Join(p.desk, "draft"), p.inOutput(name)
	if err := os.WriteFile(draft, data, 0o666); err != nil {
		return err
	}
	if err := errors.Join(durable.Sync(draft), durable.MkdirAll(filepath.Dir(destination), 0o777)); err != nil {
		return err
	}
	p.step("drafted", "file", name)
	if err := os.Rename(draft, destination); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(destination))
}

func (p *publisher) touch(name string) {
	for name != "." {
		name = path.Dir(name)
		p.touched[name] = true
	}
}

func (p *publisher) syncTouched() error {
	for dir := range p.touched {
		if err := durable.Sync(p.inOutput(dir)); err != nil && !absent(err) {
			return err
		}
	}
	return nil
}

func (p *publisher) end(success []byte) error {
	packed, err := pack(result{SuccessSHA256: hashBytes(success)}, string(p.staging), "result")
	if err != nil {
		return err
	}
	reply, err := p.job.client.EndStage(p.job.ctx, &gavelv1.EndStageRequest{Job: p.job.name, Epoch: p.job.epoch, Stage: p.stage.Name, Result: packed})
	if err == nil && reply.GetState() != gavelv1.StageState_STAGE_STATE_PUBLISHED {
		return fmt.Errorf("%w: %q was aborted while it was being published", ErrStageStopped, p.stage.Name)
	}
	return err
}
