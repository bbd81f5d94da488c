package workload

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// This file has the calls of the "hosts" workload that need feature level 2: those that move an output to another host, and those
// that leave a job with no driver. They are made only once a reply has shown that level.

const (
	graceLevel = 2
	// keptStage has one output, which only the opening touches.
	keptStage = "d"
)

func (h *hostScript) hasGrace() bool {
	return h.level.Load() >= graceLevel
}

// keepAnOutput moves an output off a host that will leave, and onto the keeper, whose drain has no deadline. So the job always has
// an output for which its grace can hold a drain. Most rounds then begin with no driver, and with a look at that grace.
func (h *hostScript) keepAnOutput(yield func(proto.Message) bool) bool {
	original := &gavelv1.Attempt{Epoch: h.epoch()}
	return yield(h.startStage(keptStage)) &&
		yield(h.commit(keptStage, 0, original, h.hostOf(original), 0)) &&
		yield(&gavelv1.MoveOutputRequest{
			Job: h.name, Stage: keptStage, Original: original, Attempt: &gavelv1.Attempt{Epoch: h.epoch(), Number: 1}, Host: h.keeper,
		}) &&
		yield(&gavelv1.DecommissionHostRequest{Host: h.keeper, Timeout: durationpb.New(never)}) &&
		// The quiet host has no output, so its release does not show while the job has no driver. The keeper's release does show.
		(h.dice.percent(30) || yield(&gavelv1.ReleaseHostRequest{Job: h.name, Epoch: h.epoch(), Host: h.keeper, KeepOutputs: true})) &&
		(h.dice.percent(40) || yield(&gavelv1.ReleaseJobRequest{Job: h.name, Epoch: h.epoch()}) && yield(h.listNamedHosts()))
}

// acquire asks for the default grace, which outlasts a round, or for one that mostly does not.
func (h *hostScript) acquire(ttl time.Duration, replaceEpoch uint64) proto.Message {
	if !h.hasGrace() {
		return h.acquisition(longLease, replaceEpoch)
	}
	acquisition := h.acquisition(ttl, replaceEpoch)
	acquisition.Settings = &gavelv1.JobSettings{DrainGrace: oneOf(h.dice, nil, nil, nil, durationpb.New(0), h.someDelay(), h.someDelay(), h.someDelay())}
	return acquisition
}

func (h *hostScript) changeLease() proto.Message {
	if h.dice.percent(60) {
		return &gavelv1.ReleaseJobRequest{Job: h.name, Epoch: h.someEpoch()}
	}
	return &gavelv1.RenewJobRequest{Job: h.name, Epoch: h.someEpoch()}
}

// moveOutput mostly names the last winner as the original, and a new attempt as the copy.
func (h *hostScript) moveOutput(stage string, partition int32) proto.Message {
	original, copied := h.someAttempt(stage, partition, 65), h.someAttempt(stage, partition, 0)
	for fresh := h.dice.percent(75); fresh || proto.Equal(original, copied); fresh = false {
		h.copies++
		copied.Number = attemptNumbers + h.copies
	}
	host := h.hostOf(copied)
	return &gavelv1.MoveOutputRequest{
		Job: h.name, Stage: stage, Partition: partition, Original: original, Attempt: copied,
		Host: h.spell(host), HostGeneration: h.someGeneration(host), Manifest: []byte(h.newName("m")),
	}
}

// listNamedHosts asks for some of the round's hosts by name.
func (h *hostScript) listNamedHosts() proto.Message {
	list := &gavelv1.ListHostsRequest{Job: oneOf(h.dice, "", h.name, h.name), OwnWaitOnly: h.dice.percent(60), Hosts: []string{h.spell(h.keeper)}}
	for _, host := range h.allHosts() {
		if h.dice.percent(70) {
			list.Hosts = append(list.Hosts, h.spell(host))
		}
	}
	return list
}
