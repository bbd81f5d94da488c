package workload

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	roundSpurts  = 7
	spurtClients = 3
	spurtCalls   = 4
	// maxUnknownWrites ends a round's spurts, since each write with an unknown outcome can double the checker's work.
	maxUnknownWrites = 6
	// maxRemovalSteps gives up on a job that cannot be deleted. The model then has replies to object to.
	maxRemovalSteps = 20

	duplicatePercent = 6
	// silentPercent of writes may go to a server that has stopped answering. Reads always may.
	silentPercent = 10
)

// script is what the rounds of two workloads differ in. It need not be safe for concurrent use.
type script interface {
	// opening makes up the round's first writes, each once the one before was answered. The first acquires the job.
	opening() iter.Seq[proto.Message]
	// next makes up a call. Those that stop a stage or the job are for the last spurt.
	next(last bool) proto.Message
	// reads show all that the round has decided.
	reads() []proto.Message
	// undo gives the last writes, for after the job is deleted. They make the round cheap to keep.
	undo() []proto.Message
	// trim cuts a response down to what is recorded. It fails if the response is of no use.
	trim(request, response proto.Message) (hostDetails bool, err error)
}

// round is the life of one job, and one key of the history.
type round struct {
	*lanes

	// mu guards the rest while several clients run.
	mu  sync.Mutex
	job *jobView
	// script is nil in a round that is never played.
	script        script
	writes        []proto.Message
	unknownWrites int
}

// play opens the round, alternates spurts of calls with rests, reads everything back, and removes the job.
func (r *round) play(ctx context.Context, rest time.Duration) {
	r.open(ctx)
	for spurt := 1; spurt <= roundSpurts && r.unknownWrites < maxUnknownWrites && ctx.Err() == nil; {
		r.pace(ctx, spurtClients*spurtCalls)
		if !r.spurt(ctx, spurt == roundSpurts) {
			continue // An outage uses up no spurts, so the round outlives it.
		}
		spurt++
		if r.rest(ctx, time.Duration(r.job.dice.Int64N(int64(rest)+1))); spurt%3 == 0 {
			r.readBack(ctx)
		}
	}
	r.readBack(ctx)
	r.remove(ctx)
	if len(r.writes) > 0 && r.job.dice.percent(30) {
		// The first write acquired the job. A late copy takes the name again, as a new run.
		r.try(ctx, 0, r.pickServer(true), r.writes[0])
		r.remove(ctx)
	}
	for _, request := range r.script.undo() {
		r.write(ctx, request)
	}
}

// open gives up at half of the round's unknown writes, so that some are left for the spurts.
func (r *round) open(ctx context.Context) {
	for request := range r.script.opening() {
		r.writes = append(r.writes, request)
		for r.pace(ctx, 1); !r.writeIfUp(ctx, request); r.getJob(ctx) {
			if r.unknownWrites >= maxUnknownWrites/2 || ctx.Err() != nil {
				return
			}
		}
		if r.job.epoch() == 0 {
			return // The job was refused, and the later calls need its epoch.
		}
	}
}

// spurt has a few clients race. Each stops at its first call that gets no reply. It tells whether any call got one.
func (r *round) spurt(ctx context.Context, last bool) bool {
	var answered atomic.Bool
	var clients sync.WaitGroup
	for client := range spurtClients {
		clients.Go(func() {
			for range spurtCalls {
				request := r.choose(last)
				if r.try(ctx, client, r.pickServer(isWrite(request)), request) == nil {
					return
				}
				answered.Store(true)
			}
		})
	}
	clients.Wait()
	return answered.Load()
}

func (r *round) choose(last bool) proto.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch dice := r.job.dice; {
	case len(r.answering()) == 0 && !dice.percent(silentPercent):
		return oneOf(dice, r.script.reads()...)
	case len(r.writes) > 0 && dice.percent(duplicatePercent):
		return oneOf(dice, r.writes...)
	}
	request := r.script.next(last)
	if isWrite(request) {
		r.writes = append(r.writes, request)
	}
	return request
}

// readBack reads through every server. It insists on all of them once the cluster is healed, and on one before that.
func (r *round) readBack(ctx context.Context) {
	for _, request := range r.script.reads() {
		var answered atomic.Bool
		for !answered.Load() && ctx.Err() == nil {
			r.pace(ctx, len(r.silent))
			var readers sync.WaitGroup
			for server := range r.silent {
				readers.Go(func() {
					if r.try(ctx, server, server, request) != nil || r.healed() && r.insist(ctx, server, request) != nil {
						answered.Store(true)
					}
				})
			}
			readers.Wait()
		}
	}
}

// remove deletes the job, from whatever state it is in.
func (r *round) remove(ctx context.Context) {
	for range maxRemovalSteps {
		job, exists := r.getJob(ctx).(*gavelv1.GetJobResponse)
		if !exists {
			return
		}
		r.pace(ctx, 1)
		switch name, epoch := r.job.name, job.GetEpoch(); {
		case job.GetSealedStages() > 0:
			for _, stage := range stageNames {
				r.writeIfUp(ctx, &gavelv1.EndStageRequest{Job: name, Epoch: epoch, Stage: stage})
			}
		case job.GetLease() == gavelv1.LeaseState_LEASE_STATE_LIVE:
			r.writeIfUp(ctx, &gavelv1.ReleaseJobRequest{Job: name, Epoch: epoch})
		default:
			r.writeIfUp(ctx, &gavelv1.DeleteJobRequest{Job: name, RunId: job.GetRunId()})
		}
	}
}

// getJob tries until some server replies. Reads cost the checker nothing when they fail, so they are used to find out when a write
// may get an answer.
func (r *round) getJob(ctx context.Context) (reply proto.Message) {
	for reply == nil && ctx.Err() == nil {
		r.pace(ctx, 1)
		reply = r.try(ctx, 0, r.pickServer(true), &gavelv1.GetJobRequest{Job: r.job.name})
	}
	return reply
}

// write repeats a call until some server replies.
func (r *round) write(ctx context.Context, request proto.Message) {
	for r.pace(ctx, 1); ctx.Err() == nil && !r.writeIfUp(ctx, request); {
		r.getJob(ctx)
	}
}

func (r *round) writeIfUp(ctx context.Context, request proto.Message) (answered bool) {
	return len(r.answering()) > 0 && r.try(ctx, 0, r.pickServer(true), request) != nil
}

// insist repeats a call through one server until it replies.
func (r *round) insist(ctx context.Context, server int, request proto.Message) (reply proto.Message) {
	for reply == nil && ctx.Err() == nil {
		reply = r.try(ctx, server, server, request)
	}
	return reply
}

func (r *round) pickServer(preferAnswering bool) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if servers := r.answering(); preferAnswering && len(servers) > 0 && !r.job.dice.percent(silentPercent) {
		return oneOf(r.job.dice, servers...)
	}
	return r.job.dice.IntN(len(r.silent))
}

func (r *round) answering() (servers []int) {
	for server := range r.silent {
		if !r.silent[server].Load() {
			servers = append(servers, server)
		}
	}
	return servers
}
