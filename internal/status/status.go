// Package status builds a picture of a cluster from what each server says of itself.
package status

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/wire"
)

// Report is the output of "gavel status --json".
type Report struct {
	// Leader is an API address, or empty. Then Problem says why.
	Leader    string   `json:"leader"`
	Problem   string   `json:"problem"`
	ClusterID string   `json:"clusterId"`
	Servers   []Server `json:"servers"`
	// Alarms are the leader's, and one for each server that disagrees with it about the voters.
	Alarms []string `json:"alarms"`
}

// Server is a server that the caller named, or that another server named as a member.
type Server struct {
	Address string `json:"address"`
	ID      string `json:"id"`
	// Role is leader, follower, candidate, joining or unreachable. Error says why a server is unreachable.
	Role          string `json:"role"`
	Error         string `json:"error"`
	Voter         bool   `json:"voter"`
	Version       string `json:"version"`
	Term          uint64 `json:"term"`
	AppliedIndex  uint64 `json:"appliedIndex"`
	SnapshotIndex uint64 `json:"snapshotIndex"`
	StateBytes    int64  `json:"stateBytes"`
	QuotaBytes    int64  `json:"quotaBytes"`
}

// Reachable tells whether the server answered.
func (s Server) Reachable() bool {
	return s.Error == ""
}

type answer struct {
	status *gavelv1.GetStatusResponse
	err    error
}

// Gather asks the given servers, and the members they name, all at once.
func Gather(ctx context.Context, addresses []string, credentialsDir string) (Report, error) {
	for _, address := range addresses {
		if _, _, err := wire.SplitAddress(address); err != nil {
			return Report{}, err
		}
	}
	store, err := credentials.Open(credentialsDir, credentials.Client, nil)
	if err != nil {
		return Report{}, err
	}
	remote := wire.NewRemote(store)
	defer remote.Close()
	var (
		mu      sync.Mutex
		asking  sync.WaitGroup
		answers = map[string]*answer{}
		ask     func(address string)
	)
	ask = func(address string) {
		mu.Lock()
		defer mu.Unlock()
		if address == "" || answers[address] != nil {
			return
		}
		a := &answer{}
		answers[address] = a
		asking.Go(func() {
			a.status, a.err = remote.Status(ctx, address, nil)
			for _, member := range a.status.GetMembers() {
				if member.GetId() != a.status.GetId() {
					ask(member.GetAddress())
				}
			}
		})
	}
	for _, address := range addresses {
		ask(address)
	}
	asking.Wait()
	return summarize(answers), nil
}

func summarize(answers map[string]*answer) Report {
	var best *gavelv1.GetStatusResponse
	byID, clusters := map[string]*gavelv1.GetStatusResponse{}, map[string]string{}
	for _, address := range slices.Sorted(maps.Keys(answers)) {
		if status := answers[address].status; status != nil {
			byID[status.GetId()] = status
			if status.GetClusterId() != "" {
				clusters[status.GetClusterId()] = address
			}
			if best == nil || knowsBetter(status, best) {
				best = status
			}
		}
	}
	report := Report{ClusterID: best.GetClusterId(), Servers: listServers(best, byID, answers), Alarms: append([]string{}, best.GetAlarms()...)}
	switch {
	case best == nil:
		report.Problem = "no server answers"
	case len(clusters) > 1:
		report.Problem = fmt.Sprintf("%s are of different clusters", strings.Join(slices.Sorted(maps.Values(clusters)), " and "))
	case best.GetRole() == gavelv1.Role_ROLE_LEADER:
		report.Leader = best.GetAddress()
		report.Alarms = append(report.Alarms, disagreements(best, byID)...)
	default:
		report.Problem = whyNoLeader(best, report.Servers)
	}
	return report
}

// maxLag is how many entries a follower may be behind, and still be expected to have the leader's voters.
const maxLag = 1000

// disagreements finds the servers whose voters differ from the leader's. The first release could lose a change of
// members on a server. If that server has since taken a snapshot, it keeps the wrong voters, and nothing on its own
// disk shows the fault.
func disagreements(leader *gavelv1.GetStatusResponse, byID map[string]*gavelv1.GetStatusResponse) (alarms []string) {
	for _, member := range leader.GetMembers() {
		if own := byID[member.GetId()]; member.GetVoter() && own.GetTerm() == leader.GetTerm() && len(own.GetMembers()) > 0 &&
			own.GetAppliedIndex()+maxLag > leader.GetAppliedIndex() && !slices.Equal(votersOf(own), votersOf(leader)) {
			alarms = append(alarms, fmt.Sprintf("%s counts the voters %v, and the leader %v. Unless the members are changing now, replace whichever server is wrong",
				own.GetAddress(), votersOf(own), votersOf(leader)))
		}
	}
	return alarms
}

func votersOf(status *gavelv1.GetStatusResponse) (ids []string) {
	for _, member := range status.GetMembers() {
		if member.GetVoter() {
			ids = append(ids, member.GetId())
		}
	}
	return ids
}

// knowsBetter prefers a leader, then a server with a cluster, then a later term.
func knowsBetter(a, b *gavelv1.GetStatusResponse) bool {
	for _, role := range []gavelv1.Role{gavelv1.Role_ROLE_LEADER, gavelv1.Role_ROLE_JOINING} {
		if (a.GetRole() == role) != (b.GetRole() == role) {
			return (a.GetRole() == role) == (role == gavelv1.Role_ROLE_LEADER)
		}
	}
	return a.GetTerm() > b.GetTerm()
}

// listServers gives each server once, however many addresses it was asked at.
func listServers(best *gavelv1.GetStatusResponse, byID map[string]*gavelv1.GetStatusResponse, answers map[string]*answer) []Server {
	servers := []Server{}
	for _, member := range best.GetMembers() {
		server := Server{Address: member.GetAddress(), ID: member.GetId(), Role: "unreachable", Error: "no server with this id answers"}
		if status := byID[member.GetId()]; status != nil {
			server = describe(status)
		} else if a := answers[member.GetAddress()]; a != nil && a.err != nil {
			server.Error = a.err.Error()
		}
		server.Voter = member.GetVoter()
		servers = append(servers, server)
	}
	for address, a := range answers {
		other := Server{Address: address, Role: "unreachable"}
		if a.err == nil {
			other = describe(a.status)
		} else {
			other.Error = a.err.Error()
		}
		if !slices.ContainsFunc(servers, func(s Server) bool { return s.ID == other.ID && s.ID != "" || s.Address == address && a.err != nil }) {
			servers = append(servers, other)
		}
	}
	slices.SortFunc(servers, func(a, b Server) int { return strings.Compare(a.Address+" "+a.ID, b.Address+" "+b.ID) })
	return servers
}

func describe(s *gavelv1.GetStatusResponse) Server {
	return Server{
		Address: s.GetAddress(), ID: s.GetId(), Role: strings.ToLower(strings.TrimPrefix(s.GetRole().String(), "ROLE_")),
		Version: s.GetVersion(), Term: s.GetTerm(), AppliedIndex: s.GetAppliedIndex(), SnapshotIndex: s.GetSnapshotIndex(),
		StateBytes: s.GetStateBytes(), QuotaBytes: s.GetQuotaBytes(),
	}
}

// whyNoLeader trusts its own count of voters over a server's, since a server learns of a death only some seconds later.
func whyNoLeader(best *gavelv1.GetStatusResponse, servers []Server) string {
	voters, answering := 0, 0
	for _, server := range servers {
		if server.Voter {
			voters++
			if server.Reachable() {
				answering++
			}
		}
	}
	switch {
	case voters > 0 && answering <= voters/2:
		return fmt.Sprintf("no quorum: %d of %d voters answer, and %d are needed", answering, voters, voters/2+1)
	case best.GetLeader() != "":
		return fmt.Sprintf("the last known leader, %s, does not answer as one", best.GetLeader())
	case best.GetProblem() == "":
		return "an election is under way"
	}
	return best.GetProblem()
}
