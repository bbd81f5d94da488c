package cluster

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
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

// agentPrefix starts an agent's name in gossip. No server's has a slash.
const agentPrefix = "agent/"

// word is all that an agent has to say. It is always said whole, so any one copy that arrives is enough.
type word struct {
	host, bootID string

	mu    sync.Mutex
	agent *storedv1.Agent
	// bySource holds nil for a source that has no notice. One that has yet to answer is absent, and withdraws nothing.
	bySource map[string]*standingNotice
	// given counts how often each notice has come. The servers ignore an id that was withdrawn, so a return needs a new one.
	given map[[2]string]int
}

type standingNotice struct {
	notice.Notice
	id    uint64
	heard time.Time
}

func newWord(config AgentConfig, address string) *word {
	agent := &storedv1.Agent{
		Name: agentPrefix + newID(), GossipAddress: address, StartedUnixNanos: time.Now().UnixNano(), State: gavelv1.AgentState_AGENT_STATE_ALIVE,
	}
	if config.BootID != "" {
		agent.Boot = shortHash(config.BootID)
	}
	return &word{host: config.Host, bootID: config.BootID, agent: agent, bySource: map[string]*standingNotice{}, given: map[[2]string]int{}}
}

// shortHash is never zero. It must stay the same in every release, or an upgrade would pass for a reboot.
func shortHash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// take notes a source's answer.
func (w *word) take(source string, n *notice.Notice) (changed, withdrawn bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	old, answered := w.bySource[source]
	if answered && old == nil && n == nil || old != nil && n != nil && old.ID == n.ID {
		return false, false
	}
	w.agent.Sequence++
	if w.bySource[source] = nil; n != nil {
		key := [2]string{source, n.ID}
		w.bySource[source] = &standingNotice{Notice: *n, heard: time.Now(), id: shortHash(fmt.Sprintf("%q %q %d", w.bootID, n.ID, w.given[key]))}
		w.given[key]++
	}
	return true, old != nil && n == nil
}

func (w *word) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.agent.Sequence++
	w.agent.State = gavelv1.AgentState_AGENT_STATE_STOPPED
}

func (w *word) name() string {
	return w.agent.GetName()
}

// encode gives an AgentReport that fits gossip's metadata, with its reasons cut if need be.
func (w *word) encode() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	for reasonBytes := fsm.MaxNameBytes; ; reasonBytes /= 2 {
		report := &storedv1.AgentReport{Host: w.host, Agent: w.agent}
		for _, source := range slices.Sorted(maps.Keys(w.bySource)) {
			said := &storedv1.AgentNotice{Source: source}
			if n := w.bySource[source]; n != nil {
				said.Id, said.TimeoutMillis = n.id, millisLeft(n.Timeout, n.heard)
				said.Reason = strings.ToValidUTF8(n.Reason[:min(len(n.Reason), reasonBytes)], "")
			}
			report.Notices = append(report.Notices, said)
		}
		data, _ := proto.Marshal(report) // It fails only for text that is not UTF-8.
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
