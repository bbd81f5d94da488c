package cluster_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/testcluster"
)

var recordFormat = flag.String("record-format", "", "write this version's data to a new directory under testdata/formats")

// history leaves something of every kind, and nothing that time changes. A snapshot is taken at the blank line.
const history = `AcquireJob {"job":"a","driver":"first","ttl":"3000000000s"}
AcquireJob {"job":"a","driver":"second","ttl":"3000000000s","replaceEpoch":1,"settings":{"maxStageAttempts":7,"blacklistDecommissioningTimeout":"3000000000s"}}
StartStage {"job":"a","epoch":2,"stage":"map","partitions":3,"shuffle":true,"fingerprint":"f"}
StartStage {"job":"a","epoch":2,"stage":"out","partitions":1000}
Commit {"job":"a","stage":"map","partition":0,"attempt":{"epoch":2},"host":"leaving","manifest":"b25l"}
Commit {"job":"a","stage":"map","partition":1,"attempt":{"epoch":2},"host":"gone"}
CanCommit {"job":"a","stage":"out","partition":999,"attempt":{"epoch":2,"number":1},"host":"barred"}
TaskCompleted {"job":"a","epoch":2,"stage":"out","partition":5,"attempt":{"epoch":2},"reason":"REASON_FAILED"}
DecommissionHost {"host":"leaving","timeout":"-1s","source":"yarn","noticeId":"n1","reason":"shrink"}
DecommissionHost {"host":"gone","timeout":"0s"}
RecommissionHost {"host":"barred","source":"yarn","noticeId":"withdrawn"}
ReleaseHost {"job":"a","epoch":2,"host":"leaving","keepOutputs":true}
ExcludeHost {"host":"barred","reason":"disk"}
ExcludeHost {"host":"barred","job":"a","executor":"7","timeout":"-1s"}
ReportFetchFailure {"job":"a","epoch":2,"stage":"out","sourceStage":"map","partition":2,"attempt":{"epoch":2}}
StartStage {"job":"a","epoch":2,"stage":"sealed","partitions":1}
Commit {"job":"a","stage":"sealed","attempt":{"epoch":2},"manifest":"dHdv"}
SealStage {"job":"a","epoch":2,"stage":"sealed","plan":"cGxhbg=="}
AbortStage {"job":"a","epoch":2,"stage":"aborted","reason":"why"}

AcquireJob {"job":"done","driver":"d"}
StartStage {"job":"done","epoch":3,"stage":"out","partitions":0}
SealStage {"job":"done","epoch":3,"stage":"out"}
EndStage {"job":"done","epoch":3,"stage":"out","result":"b2s="}
FinishJob {"job":"done","epoch":3,"outcome":"OUTCOME_SUCCEEDED"}
AcquireJob {"job":"deleted","driver":"d"}
ReleaseJob {"job":"deleted","epoch":4}
DeleteJob {"job":"deleted","runId":4}
RenewJob {"job":"a","epoch":2}
Commit {"job":"a","stage":"out","partition":300,"attempt":{"epoch":2},"manifest":"dGhyZWU="}
Commit {"job":"a","stage":"out","partition":301,"attempt":{"epoch":2}}
DiscardOutput {"job":"a","epoch":2,"stage":"out","partition":301,"attempt":{"epoch":2}}
ExcludeHost {"host":"leaving"}
IncludeHost {"host":"leaving"}
ReportJob {"job":"a","epoch":2,"sequence":1,"output":"/out","notes":["note"],"failures":[{"stage":"out","partition":5,"attempt":{"epoch":2},"input":"in","error":"why"}]}
AcquireJob {"job":"driverless","driver":"d","ttl":"3000000000s","settings":{"drainGrace":"3000000000s"}}
StartStage {"job":"driverless","epoch":5,"stage":"map","partitions":2,"shuffle":true}
Commit {"job":"driverless","stage":"map","attempt":{"epoch":5},"host":"in-grace"}
Commit {"job":"driverless","stage":"map","partition":1,"attempt":{"epoch":5},"host":"in-grace"}
DecommissionHost {"host":"in-grace","timeout":"-1s"}
MoveOutput {"job":"driverless","stage":"map","original":{"epoch":5},"attempt":{"epoch":5,"number":1},"host":"elsewhere"}
ReportJob {"job":"driverless","epoch":5,"sequence":1,"failure":"gave up"}
ReleaseJob {"job":"driverless","epoch":5}`

// questions end with calls that show what no read does. Those above the blank line have the same answers after a restore.
const questions = `GetJob {"job":"done"}
GetStage {"job":"done","stage":"out"}
GetStage {"job":"a","stage":"out"}
GetStage {"job":"a","stage":"sealed"}
GetStage {"job":"a","stage":"aborted"}

ListJobs {}
ListHosts {}
ListHosts {"job":"a"}
GetStage {"job":"a","stage":"map"}
GetStage {"job":"driverless","stage":"map"}
GetHistory {"job":"a"}
GetHistory {"job":"driverless"}
GetHistory {"host":"in-grace"}
AcquireJob {"job":"a","driver":"first","replaceEpoch":2}
Commit {"job":"a","stage":"out","partition":5,"attempt":{"epoch":2}}
Commit {"job":"a","stage":"out","partition":6,"attempt":{"epoch":2}}
DecommissionHost {"host":"barred","source":"yarn","noticeId":"withdrawn"}
ReportFetchFailure {"job":"a","epoch":2,"stage":"out","stageAttempt":1,"sourceStage":"map","partition":2,"attempt":{"epoch":2}}
AcquireJob {"job":"new","driver":"d"}`

// exchange is a recorded call. Restored is set if a restore leaves its answer alone.
type exchange struct {
	Call     string         `json:"call"`
	Answer   map[string]any `json:"answer"`
	Restored bool           `json:"restored"`
}

func ask(t *testing.T, node *cluster.Node, call string) map[string]any {
	method, body, _ := strings.Cut(call, " ")
	return postJSON(t, node, method, body)
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	t.Parallel()
	if *recordFormat != "" {
		record(t, filepath.Join("testdata/formats", *recordFormat))
	}
	dirs, _ := filepath.Glob("testdata/formats/*")
	require.Subset(t, dirs, []string{"testdata/formats/1", "testdata/formats/2"})
	for _, dir := range dirs {
		var recorded []exchange
		text, err := os.ReadFile(filepath.Join(dir, "answers.json"))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &recorded))
		copied, restored := t.TempDir(), t.TempDir()
		require.NoError(t, os.CopyFS(copied, os.DirFS(filepath.Join(dir, "data"))))
		_, err = cluster.Restore(filepath.Join(dir, "backup"), cluster.RebuildConfig{DataDir: restored})
		require.NoError(t, err)
		for _, dataDir := range []string{copied, restored} {
			node := testcluster.Open(t, cluster.Config{DataDir: dataDir, Bind: "127.0.0.1:0"})
			for _, e := range recorded {
				if e.Restored || dataDir == copied {
					requireWithin(t, e.Answer, ask(t, node, e.Call), dir+": "+e.Call)
				}
			}
		}
	}
}

// requireWithin lets a later version add fields.
func requireWithin(t *testing.T, want, got any, where string) {
	switch want := want.(type) {
	case map[string]any:
		require.IsType(t, want, got, where)
		for key, value := range want {
			if answer := got.(map[string]any)[key]; key == "revision" { // A rise of the feature level counts as a change of each drain.
				require.GreaterOrEqual(t, revisionOf(t, answer), revisionOf(t, value), where)
			} else if key != "message" || want["kind"] == nil { // An event's wording may change.
				requireWithin(t, value, answer, where+" "+key)
			}
		}
	case []any:
		require.Len(t, got, len(want), where)
		for i, value := range want {
			requireWithin(t, value, got.([]any)[i], fmt.Sprint(where, " ", i))
		}
	default:
		require.Equal(t, want, got, where)
	}
}

func revisionOf(t *testing.T, value any) uint64 {
	revision, err := strconv.ParseUint(fmt.Sprint(value), 10, 64)
	require.NoError(t, err)
	return revision
}

func record(t *testing.T, dir string) {
	require.NoDirExists(t, dir, "what was released is never recorded again")
	config := cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"}
	node := testcluster.Open(t, config)
	for call := range strings.SplitSeq(history, "\n") {
		if call == "" {
			require.NoError(t, node.Compact(10240))
		} else {
			require.NotContains(t, ask(t, node, call), "code", call)
		}
	}
	require.NoError(t, os.MkdirAll(dir, 0o777))
	// A copy with no port gives a backup that names no address, which a restore would call.
	portless := cluster.Config{DataDir: t.TempDir()}
	require.NoError(t, os.CopyFS(filepath.Join(dir, "data"), os.DirFS(config.DataDir)))
	require.NoError(t, os.CopyFS(portless.DataDir, os.DirFS(config.DataDir)))
	require.NoError(t, testcluster.Open(t, portless).Client().SaveSnapshot(t.Context(), filepath.Join(dir, "backup")))
	var answers []exchange
	for i, part := range strings.Split(questions, "\n\n") {
		for call := range strings.SplitSeq(part, "\n") {
			answers = append(answers, exchange{Call: call, Answer: ask(t, node, call), Restored: i == 0})
		}
	}
	text, err := json.Marshal(answers)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "answers.json"), []byte(strings.ReplaceAll(string(text), `{"call"`, "\n"+`{"call"`)+"\n"), 0o666))
}
