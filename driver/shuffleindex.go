package driver

import (
	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// shuffleIndex has the winners of a job's open shuffle stages, by host. After its first catchUp, it reads only what has changed.
type shuffleIndex struct {
	stages map[string]*indexedStage
	byHost map[string]map[outputKey]*gavelv1.Slot
}

type outputKey struct {
	stage     string
	partition int32
}

type indexedStage struct {
	revision uint64
	hosts    map[int32]string
}

func newShuffleIndex() *shuffleIndex {
	return &shuffleIndex{stages: map[string]*indexedStage{}, byHost: map[string]map[outputKey]*gavelv1.Slot{}}
}

func (x *shuffleIndex) catchUp(j *Job) error {
	stages, err := j.client.ListAllStages(j.ctx, j.name)
	if err != nil {
		return err
	}
	for _, listed := range stages {
		name, known := listed.GetStage(), x.stages[listed.GetStage()]
		switch {
		case !listed.GetShuffle() || listed.GetState() != gavelv1.StageState_STAGE_STATE_OPEN:
			x.forget(name)
			continue
		case known == nil:
			known = &indexedStage{hosts: map[int32]string{}}
			x.stages[name] = known
		}
		changes, err := j.client.GetWholeStage(j.ctx, &gavelv1.GetStageRequest{Job: j.name, Stage: name, AfterRevision: known.revision})
		if err != nil {
			return err
		}
		for _, slot := range changes.GetSlots() {
			x.set(name, slot)
		}
		known.revision = changes.GetRevision()
	}
	return nil
}

func (x *shuffleIndex) forget(stage string) {
	if known := x.stages[stage]; known != nil {
		for partition := range known.hosts {
			x.set(stage, &gavelv1.Slot{Partition: partition})
		}
		delete(x.stages, stage)
	}
}

func (x *shuffleIndex) set(stage string, slot *gavelv1.Slot) {
	key, hosts := outputKey{stage, slot.GetPartition()}, x.stages[stage].hosts
	if former, had := hosts[key.partition]; had {
		delete(hosts, key.partition)
		if delete(x.byHost[former], key); len(x.byHost[former]) == 0 {
			delete(x.byHost, former)
		}
	}
	if host := protocol.HostName(slot.GetHost()); slot.GetCommitted() && host != "" {
		if x.byHost[host] == nil {
			x.byHost[host] = map[outputKey]*gavelv1.Slot{}
		}
		hosts[key.partition], x.byHost[host][key] = host, slot
	}
}

// drop removes an output that is known to be a winner no longer, unless the index already has a newer winner for its partition.
func (x *shuffleIndex) drop(stage string, output *gavelv1.Slot) {
	indexed := x.byHost[protocol.HostName(output.GetHost())][outputKey{stage, output.GetPartition()}]
	if indexed != nil && indexed.GetFencingToken() == output.GetFencingToken() {
		x.set(stage, &gavelv1.Slot{Partition: output.GetPartition()})
	}
}
