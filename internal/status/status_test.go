package status

import (
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func TestServerThatCountsOtherVotersRaisesAnAlarm(t *testing.T) {
	server := func(id string, applied uint64, voters string) *answer {
		status := &gavelv1.GetStatusResponse{Id: id, Address: id + ":1", ClusterId: "x", Term: 2, AppliedIndex: applied}
		for _, voter := range voters {
			status.Members = append(status.Members, &gavelv1.Member{Id: string(voter), Address: string(voter) + ":1", Voter: true})
		}
		return &answer{status: status}
	}
	answers := map[string]*answer{"a:1": server("a", 5000, "abcde"), "b:1": server("b", 4999, "abc"), "c:1": server("c", 10, "abc"), "d:1": server("d", 5000, "abcde")}
	answers["a:1"].status.Role = gavelv1.Role_ROLE_LEADER
	alarms := summarize(answers).Alarms
	require.Len(t, alarms, 1, "c is only behind, and e does not answer")
	require.Contains(t, alarms[0], "b:1 counts the voters [a b c], and the leader [a b c d e]")
}
