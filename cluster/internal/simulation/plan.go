package simulation

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gavel/gavel/cluster"
)

// plan is what sets a run apart from the others. A steady mix of all faults would keep breaking up the states that
// take several steps to reach.
type plan struct {
	// The cluster is founded by minServers, and may grow to maxServers. If it falls below minServers, servers are added.
	minServers, maxServers int
	// minVoters is the fewest voters that a removal may leave.
	minVoters       int
	electionTimeout time.Duration

	// kinds may list a kind several times, which makes it more frequent.
	kinds []faultKind
	// Each step begins a fault with a chance of faultPercent, unless as many faults as overlap are already in force.
	faultPercent, overlap int
	// lengths are the most that a fault lasts. Each fault picks one.
	lengths []time.Duration
	// sparesLeader aims the faults of one server at followers, so that a leader lasts through several.
	sparesLeader bool
	// relapsePercent is the chance that a server crashes again as it catches up.
	relapsePercent int
	// changePercent is the chance that a step begins a change of members, beside those among the kinds.
	changePercent int
	// snapshotPercent is the chance that a step begins a snapshot, beside those that the servers take themselves.
	snapshotPercent int
	// snapshotDelay is the most that each snapshot takes.
	snapshotDelay time.Duration
}

func newPlan(dice *rand.Rand) plan {
	servers := oneOf(dice, [2]int{3, 3}, [2]int{5, 5}, [2]int{3, 5})
	p := plan{
		minServers: servers[0], maxServers: servers[1], minVoters: oneOf(dice, 1, servers[0]-1, servers[0]-1),
		electionTimeout: oneOf(dice, 150*time.Millisecond, 250*time.Millisecond, cluster.DefaultElectionTimeout),
		faultPercent:    oneOf(dice, 8, 20, 40), overlap: 3 + dice.IntN(5), lengths: []time.Duration{200 * time.Millisecond, time.Second, 4 * time.Second},
		sparesLeader: dice.IntN(4) == 0, relapsePercent: oneOf(dice, 0, 30),
		snapshotPercent: oneOf(dice, 1, 10), snapshotDelay: oneOf(dice, 0, time.Second, 3*time.Second),
	}
	leftOutPercent := oneOf(dice, 25, 60)
	for _, kind := range faultKinds() {
		if dice.IntN(100) >= leftOutPercent {
			p.kinds = append(p.kinds, slices.Repeat([]faultKind{kind}, kind.weight*oneOf(dice, 1, 1, 3))...)
		}
	}
	if dice.IntN(3) == 0 {
		p.leaveFollowersBehind()
	}
	return p
}

// leaveFollowersBehind keeps most of the cluster at work, and changing its members under slow snapshots, while the rest is away.
func (p *plan) leaveFollowersBehind() {
	p.minServers, p.maxServers, p.minVoters = 5, 7, 3
	p.kinds = slices.DeleteFunc(faultKinds(), func(kind faultKind) bool {
		return !slices.Contains([]string{"kill", "power-cut", "one-way"}, kind.name)
	})
	p.faultPercent, p.overlap, p.lengths, p.sparesLeader, p.relapsePercent = 20, 2, []time.Duration{2 * time.Second}, true, 80
	p.changePercent, p.snapshotPercent, p.snapshotDelay = 20, 50, 2*time.Second
}
