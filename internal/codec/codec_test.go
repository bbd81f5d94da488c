package codec

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// fill follows the schema, so the tests fail if a field is added to the schema but not to this package.
func fill(t *testing.T, random *rand.Rand, m protoreflect.Message) {
	for i := range m.Descriptor().Fields().Len() {
		field, number := m.Descriptor().Fields().Get(i), random.Uint64()>>random.IntN(64)
		text := strings.Repeat("é", []int{0, 1, 30, 64, 9000}[random.IntN(5)]+random.IntN(30))
		if random.IntN(5) == 0 {
			continue
		} else if field.Kind() == protoreflect.MessageKind {
			fill(t, random, m.Mutable(field).Message())
			continue
		}
		value, known := map[protoreflect.Kind]any{
			protoreflect.StringKind: text, protoreflect.BytesKind: []byte(text), protoreflect.BoolKind: true,
			protoreflect.Int32Kind: int32(number), protoreflect.Uint64Kind: number, protoreflect.EnumKind: protoreflect.EnumNumber(number),
		}[field.Kind()]
		require.True(t, known, field.FullName())
		m.Set(field, protoreflect.ValueOf(value))
	}
}

func marshal(t testing.TB, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	require.NoError(t, err)
	return data
}

func requireEqual(t *testing.T, want, got proto.Message) {
	t.Helper()
	require.True(t, proto.Equal(want, got), "want %.300v, got %.300v", want, got)
}

func TestCommitsAndTheirResultsAgreeWithPackageProto(t *testing.T) {
	random, decoder := rand.New(rand.NewPCG(1, 1)), &CallDecoder{}
	for range 2000 {
		commit, canCommit, response := &gavelv1.CommitRequest{}, &gavelv1.CanCommitRequest{}, &gavelv1.CommitResponse{}
		for _, m := range []proto.Message{commit, canCommit, response} {
			fill(t, random, m.ProtoReflect())
		}
		calls := []*gavelv1.Call{{Request: &gavelv1.Call_Commit{Commit: commit}}, {Request: &gavelv1.Call_CanCommit{CanCommit: canCommit}}}
		data, err := AppendCalls(nil, BatchTag, calls)
		require.NoError(t, err)
		require.Equal(t, marshal(t, &gavelv1.BatchRequest{Calls: calls}), data)
		for _, call := range calls {
			decoded, err := decoder.Decode(marshal(t, call))
			require.NoError(t, err)
			requireEqual(t, call, decoded)
			requireEqual(t, call, decoder.Peek(marshal(t, call)))
			require.InDelta(t, proto.Size(call), CallSize(call), numbersBytes)
		}
		if original := proto.Clone(calls[0]); commit.GetAttempt() != nil {
			copied := CopyCommit(commit)
			clear(commit.GetManifest())
			commit.Attempt.Number++
			requireEqual(t, original, copied)
		}

		results := []*gavelv1.Result{{Response: &gavelv1.Result_Commit{Commit: response}}, {Response: &gavelv1.Result_Error{Error: &gavelv1.Error{Code: "c"}}}}
		data, err = AppendResults(nil, BatchTag, results)
		require.NoError(t, err)
		require.Equal(t, marshal(t, &gavelv1.BatchResponse{Results: results}), data)
		for _, result := range results {
			data := marshal(t, result)
			decoded, err := DecodeResult(data)
			require.NoError(t, err)
			clear(data)
			requireEqual(t, result, decoded)
		}
	}
}

func TestSlotRecordsAgreeWithPackageProto(t *testing.T) {
	random, decoder := rand.New(rand.NewPCG(1, 1)), &SlotDecoder{}
	for range 2000 {
		stored := &storedv1.Slot{Slot: &gavelv1.Slot{}}
		fill(t, random, stored.ProtoReflect())
		data := marshal(t, &storedv1.Record{Item: &storedv1.Record_Slot{Slot: stored}})
		require.Equal(t, data, AppendSlotRecord(nil, stored.GetSlot(), stored.GetRevision()))
		slot, revision := decoder.Peek(data)
		requireEqual(t, stored, &storedv1.Slot{Slot: slot, Revision: revision})
	}
}

// FuzzDecoding checks the decoders against package proto on bytes that Gavel would not write.
func FuzzDecoding(f *testing.F) {
	for _, seed := range []string{"", "Z", "Z\x00", "Z\x02\x18", "Z\x03\xf8\x01\x01", "Z\x08\"\x02\x08\x01\"\x02\x18\x02", "Z\x02\x18\x01Z\x02\x38\x01", "Z\x05\x1d\x01\x00\x00\x00", "Z\x06\x12\x04\x1a\x02\x20\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		call, callErr := new(CallDecoder).Decode(data)
		if want := new(gavelv1.Call); proto.Unmarshal(data, want) == nil {
			require.NoError(t, callErr)
			requireEqual(t, want, call)
		}
		result, resultErr := DecodeResult(data)
		if want := new(gavelv1.Result); proto.Unmarshal(data, want) == nil {
			require.NoError(t, resultErr)
			requireEqual(t, want, result)
		}
		_, _ = Split(data, BatchTag, func([]byte) error { return nil })
	})
}
