package liveness

import (
	"context"
	"sync"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/cluster/internal/discovery"
	"github.com/gavel/gavel/internal/gossip"
	"github.com/gavel/gavel/internal/wire"
)

const (
	// heardWithin allows for one lost report.
	heardWithin = lateAfter + gossip.ReportInterval
	// settleTime lets the agents find a server that has just started. Until then, that server's failure to hear an agent proves
	// nothing.
	settleTime = 5 * time.Second
)

// Hearing tells which of some agents, by their names in gossip, this server hears.
func (r *Reports) Hearing(agents []string) *gavelv1.Hearing {
	hearing := &gavelv1.Hearing{Settled: time.Since(r.started) >= settleTime}
	for _, name := range agents {
		if r.silentFor(name) <= heardWithin {
			hearing.Agents = append(hearing.Agents, name)
		}
	}
	return hearing
}

// Witnesses are the servers, to each of which every agent repeats its report. The leader asks them on the API port, since the fault
// may be in its own gossip.
type Witnesses struct {
	Raft      *consensus.Server
	Directory *discovery.Directory
	// Remote is closed when the detector ends.
	Remote  *wire.Remote
	Timeout time.Duration
}

// testimony is what the servers say of some agents.
type testimony struct {
	// heard has those that any server hears.
	heard map[string]bool
	// agreed means that a majority of the voters, with the leader among them, vouch for the silence of the rest.
	agreed bool
}

// answer has a nil hearing if the server is out of reach, or too old to know the question.
type answer struct {
	hearing       *gavelv1.Hearing
	voter, leader bool
}

func (w Witnesses) ask(tenure context.Context, own *Reports, agents []string) testimony {
	ctx, cancel := context.WithTimeout(tenure, w.Timeout)
	defer cancel()
	members := w.Raft.Members()
	answers := make([]answer, len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		if answers[i] = (answer{voter: member.Voter, leader: member.ID == w.Directory.Self.GetId()}); !answers[i].leader {
			asking.Go(func() { answers[i].hearing = w.askOne(ctx, member.ID, agents) })
		}
	}
	asking.Wait()
	for i := range answers {
		if answers[i].leader { // Last, in case an agent spoke while the others were asked.
			answers[i].hearing = own.Hearing(agents)
		}
	}
	return tally(answers)
}

func (w Witnesses) askOne(ctx context.Context, id string, agents []string) *gavelv1.Hearing {
	status, err := w.Remote.Status(ctx, w.Directory.Get(id).GetApiAddress(), &gavelv1.GetStatusRequest{Agents: agents})
	if err != nil || status.GetId() != id { // Another server may have taken the address.
		return nil
	}
	return status.GetHearing()
}

func tally(answers []answer) testimony {
	heard := map[string]bool{}
	voters, vouching, leaderVouches := 0, 0, false
	for _, a := range answers {
		for _, name := range a.hearing.GetAgents() {
			heard[name] = true
		}
		if a.voter {
			if voters++; a.hearing.GetSettled() {
				vouching, leaderVouches = vouching+1, leaderVouches || a.leader
			}
		}
	}
	return testimony{heard: heard, agreed: leaderVouches && vouching > voters/2}
}
