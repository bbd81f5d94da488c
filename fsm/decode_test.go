package fsm

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/protocol"
)

func fullCommit() *gavelv1.Call {
	return protocol.NewCall(&gavelv1.CommitRequest{
		Job: "job", Stage: "stage", Partition: -1, Host: "host", HostGeneration: 3, Manifest: []byte("manifest"),
		Attempt: &gavelv1.Attempt{Epoch: math.MaxUint64, StageAttempt: math.MaxInt32, Number: 7},
	})
}

func marshal(t require.TestingT, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	require.NoError(t, err)
	return data
}

func TestCommitsAreDecodedWithoutAllocating(t *testing.T) {
	decoder := &codec.CallDecoder{}
	for _, call := range []*gavelv1.Call{fullCommit(), protocol.NewCall(&gavelv1.CanCommitRequest{Job: "job", Attempt: &gavelv1.Attempt{}})} {
		data := marshal(t, call)
		require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = decodeCall(decoder, data) }))
	}
}

// FuzzCalls checks decodeCall against proto.Unmarshal, and applies whatever is valid.
func FuzzCalls(f *testing.F) {
	for _, request := range []proto.Message{
		protocol.Unwrap(fullCommit()),
		&gavelv1.CommitRequest{},
		&gavelv1.CanCommitRequest{Job: "j", Stage: "s", Partition: 1, Host: "h", HostGeneration: 2, Attempt: &gavelv1.Attempt{Epoch: 1}},
		&gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", StageAttempt: 1, Reset_: true},
		&gavelv1.GetStageRequest{Job: "j", Stage: "s", PageToken: "-5-1"},
		&gavelv1.CommitRequest{Job: "j", Stage: "m", Partition: 1, Host: "H.", HostGeneration: 1, Attempt: &gavelv1.Attempt{Epoch: 1}},
		&gavelv1.DecommissionHostRequest{Host: "h", Source: "yarn", NoticeId: "n", Reason: "r", Timeout: &durationpb.Duration{Seconds: 1}},
		&gavelv1.RecommissionHostRequest{Host: "h", Source: "operator", NoticeId: "n"},
		&gavelv1.ReleaseHostRequest{Job: "j", Epoch: 1, Host: "h", DrainId: 6, KeepOutputs: true},
		&gavelv1.ExcludeHostRequest{Host: "h", Job: "j", Epoch: 1, Executor: "1", Timeout: &durationpb.Duration{Seconds: -1}},
		&gavelv1.IncludeHostRequest{Host: "h", Job: "j", Executor: "1"},
		&gavelv1.ListHostsRequest{Job: "j", AfterRevision: 1, PageSize: 1, PageToken: "1:aA"},
		&gavelv1.ReportFetchFailureRequest{Job: "j", Epoch: 1, Stage: "s", StageAttempt: math.MaxInt32, SourceStage: "m", Attempt: &gavelv1.Attempt{Epoch: 1}},
	} {
		f.Add(marshal(f, protocol.NewCall(request)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		decoder, call := &codec.CallDecoder{}, &gavelv1.Call{}
		_, _ = decodeCall(decoder, data) // Must not panic, and must leave nothing behind.
		_, _ = decodeCall(decoder, marshal(t, fullCommit()))
		if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, call) != nil {
			return
		}
		decoded, err := decodeCall(decoder, marshal(t, call))
		require.NoError(t, err)
		require.True(t, proto.Equal(call, decoded), "want %v, got %v", call, decoded)

		entry, err := EncodeEntry(&Entry{QuotaBytes: 1 << 30, Calls: []*gavelv1.Call{
			protocol.NewCall(&gavelv1.AcquireJobRequest{Job: "j", Driver: "d"}),
			protocol.NewCall(&gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 2}),
			protocol.NewCall(&gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "m", Partitions: 2, Shuffle: true}),
			protocol.NewCall(&gavelv1.CommitRequest{Job: "j", Stage: "m", Host: "h", Attempt: &gavelv1.Attempt{Epoch: 1}}),
			protocol.NewCall(&gavelv1.DecommissionHostRequest{Host: "h", NoticeId: "n"}),
			call,
		}})
		if err == nil {
			answers, err := new(State).Apply(entry)
			require.NoError(t, err)
			require.NotNil(t, answers[len(answers)-1].Result().GetResponse())
		}
	})
}

func TestFieldsOfANewerVersionAreRefusedAndNeverSkipped(t *testing.T) {
	newer := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1)
	commit, renew, settings := fullCommit(), &gavelv1.RenewJobRequest{Job: "j"}, &gavelv1.JobSettings{}
	call, entry := &gavelv1.Call{}, &Entry{}
	for _, m := range []proto.Message{commit.GetCommit().GetAttempt(), renew, settings, call, entry} {
		m.ProtoReflect().SetUnknown(newer)
	}
	entries := []*Entry{entry}
	for _, c := range []*gavelv1.Call{commit, call, protocol.NewCall(renew), protocol.NewCall(&gavelv1.AcquireJobRequest{Job: "j", Driver: "d", Settings: settings})} {
		require.Contains(t, Validate(c).GetMessage(), "newer than this version")
		entries = append(entries, &Entry{Calls: []*gavelv1.Call{c}})
	}
	for _, e := range entries {
		body := marshal(t, e)
		_, err := new(State).Apply(append(binary.BigEndian.AppendUint32([]byte{Format}, crc32.ChecksumIEEE(body)), body...))
		require.ErrorIs(t, err, errUnknownField)
	}

	state := &State{}
	state.jobs.Set("j", &job{name: "j", settings: settings})
	var saved bytes.Buffer
	require.NoError(t, state.Snapshot().Save(&saved))
	_, err := Restore(&saved)
	require.ErrorIs(t, err, errUnknownField)
}
