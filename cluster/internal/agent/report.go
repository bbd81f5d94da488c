package agent

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/gossip"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/notice"
)

// report is the state of an agent and its notices. It is always sent whole, so any one copy that arrives is enough.
type report struct {
	host, bootID string

	mu    sync.Mutex
	agent *storedv1.Agent
	// bySource holds nil for a source that has no notice. A source that has yet to answer is absent, and withdraws nothing.
	bySource map[string]*standingNotice
	// given counts how often each notice has come. The servers ignore an id that was withdrawn, so a notice that comes back needs a
	// new id.
	given map[[2]string]int
}

type standingNotice struct {
	notice.Notice
	id    uint64
	heard time.Time
}

func newReport(config Config) *report {
	agent := &storedv1.Agent{
		Name: newName(), GossipAddress: config.Port.Address.String(),
		StartedUnixNanos: time.Now().UnixNano(), State: gavelv1.AgentState_AGENT_STATE_ALIVE, Aliases: config.Aliases,
	}
	if config.BootID != "" {
		agent.Boot = shortHash(config.BootID)
	}
	return &report{host: config.Host, bootID: config.BootID, agent: agent, bySource: map[string]*standingNotice{}, given: map[[2]string]int{}}
}

func newName() string {
	return gossip.AgentPrefix + strings.ToLower(rand.Text()[:16])
}

// LargestReportBytes is the size of a report that has a notice from every source, and no reasons.
func LargestReportBytes(host string, aliases, sources []string) int {
	largest := &storedv1.AgentReport{Host: host, Agent: &storedv1.Agent{
		Name: newName(), GossipAddress: "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535", Boot: 1, StartedUnixNanos: math.MaxInt64,
		Sequence: math.MaxUint32, State: gavelv1.AgentState_AGENT_STATE_ALIVE, Aliases: aliases,
	}}
	for _, source := range sources {
		largest.Notices = append(largest.Notices, &storedv1.AgentNotice{Source: source, Id: 1, TimeoutMillis: time.Duration(math.MaxInt64).Milliseconds()})
	}
	return proto.Size(largest)
}

// shortHash is never zero. It must stay the same in every release, or an upgrade would be taken for a reboot.
func shortHash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// set notes a source's answer.
func (r *report) set(source string, n *notice.Notice) (changed, withdrawn bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, answered := r.bySource[source]
	if answered && old == nil && n == nil || old != nil && n != nil && old.ID == n.ID {
		return false, false
	}
	r.agent.Sequence++
	if r.bySource[source] = nil; n != nil {
		key := [2]string{source, n.ID}
		r.bySource[source] = &standingNotice{Notice: *n, heard: time.Now(), id: shortHash(fmt.Sprintf("%q %q %d", r.bootID, n.ID, r.given[key]))}
		r.given[key]++
	}
	return true, old != nil && n == nil
}

func (r *report) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.agent.Sequence++
	r.agent.State = gavelv1.AgentState_AGENT_STATE_STOPPED
}

func (r *report) hasAnswered(source string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, answered := r.bySource[source]
	return answered
}

func (r *report) describe() *storedv1.Agent {
	r.mu.Lock()
	defer r.mu.Unlock()
	return proto.CloneOf(r.agent)
}

func (r *report) name() string {
	return r.agent.GetName()
}

// encode gives an AgentReport that fits gossip's metadata, with its reasons cut if need be.
func (r *report) encode() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	for reasonBytes := fsm.MaxNameBytes; ; reasonBytes /= 2 {
		message := &storedv1.AgentReport{Host: r.host, Agent: r.agent}
		for _, source := range slices.Sorted(maps.Keys(r.bySource)) {
			said := &storedv1.AgentNotice{Source: source}
			if n := r.bySource[source]; n != nil {
				said.Id, said.TimeoutMillis = n.id, millisLeft(n.Timeout, n.heard)
				said.Reason = strings.ToValidUTF8(n.Reason[:min(len(n.Reason), reasonBytes)], "")
			}
			message.Notices = append(message.Notices, said)
		}
		data, _ := proto.Marshal(message) // It fails only for text that is not UTF-8.
		if len(data) <= gossip.MaxMetaBytes || reasonBytes == 0 {
			return data
		}
	}
}

func millisLeft(timeout time.Duration, since time.Time) int64 {
	if timeout < 0 {
		return -1
	}
	return max(timeout-time.Since(since), 0).Milliseconds()
}
