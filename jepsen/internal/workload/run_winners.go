package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

// watchWinners asks the cluster who has won, until its context ends. A stage forgets its winners once it is published,
// so an outage at the wrong moment hides some.
func watchWinners(ctx context.Context, env Env, job string) map[int][]string {
	winners := map[int][]string{}
	request := &gavelv1.GetStageRequest{Job: job, Stage: "tasks", Wait: durationpb.New(300 * time.Millisecond)}
	for server := 0; ctx.Err() == nil; {
		addresses := env.Addresses()
		try, cancel := context.WithTimeout(ctx, time.Second)
		results, _, err := env.Remote.Batch(try, wire.Target{Address: addresses[server%len(addresses)]}, []*gavelv1.Call{protocol.NewCall(request)})
		if cancel(); err != nil || results[0].GetError() != nil {
			server++
			time.Sleep(superviseInterval)
			continue
		}
		stage := results[0].GetGetStage()
		request.AfterRevision = stage.GetRevision()
		for _, slot := range stage.GetSlots() {
			partition, a := int(slot.GetPartition()), slot.GetAttempt()
			name := fmt.Sprintf("p%d-e%d-s%d-n%d", partition, a.GetEpoch(), a.GetStageAttempt(), a.GetNumber())
			if slot.GetCommitted() && !slices.Contains(winners[partition], name) {
				winners[partition] = append(winners[partition], name)
			}
		}
	}
	return winners
}
