package driver_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func TestExampleRecordsAreAsTheSchemaWritesThem(t *testing.T) {
	t.Parallel()
	for name, record := range map[string]proto.Message{
		"manifest": &gavelv1.Manifest{}, "plan": &gavelv1.Plan{}, "changes": &gavelv1.Changes{},
		"entry-publish": &gavelv1.LogEntry{}, "entry-mark": &gavelv1.LogEntry{},
	} {
		example, err := os.ReadFile("testdata/publishing/records/" + name + ".json")
		require.NoError(t, err)
		require.NoError(t, protojson.Unmarshal(example, record), name)
		written, err := protojson.Marshal(record)
		require.NoError(t, err)
		require.JSONEq(t, string(example), string(written), name)
	}
}
