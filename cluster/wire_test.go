package cluster_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/api/gavel/v1/gavelv1connect"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/testcluster"
)

// postJSON asks again while the outcome is unknown, as the API tells its callers to.
func postJSON(t *testing.T, node *cluster.Node, method, body string) (reply map[string]any) {
	t.Helper()
	testcluster.WaitFor(t, "an answer", func() bool {
		response, err := http.Post("http://"+node.Address()+"/gavel.v1.CoordinatorService/"+method, "application/json", strings.NewReader(body))
		require.NoError(t, err)
		defer response.Body.Close()
		reply = nil
		require.NoError(t, json.NewDecoder(response.Body).Decode(&reply))
		require.Equal(t, reply["details"] != nil, response.Header.Get("Gavel-Reason") != "")
		if reason := response.Header.Get("Gavel-Reason"); reason != "" {
			require.NotEmpty(t, response.Header.Get("Gavel-Cluster"))
			reply["reason"] = reason
		}
		return reply["code"] != "unavailable"
	})
	return reply
}

func TestEveryServerAnswersJSON(t *testing.T) {
	t.Parallel()
	nodes := testcluster.OpenAll(t, testcluster.Configs(t, 3))
	require.Equal(t, map[string]any{"acquired": true, "epoch": "1", "runId": "1", "driver": "d1", "outcome": "OUTCOME_UNSPECIFIED", "featureLevel": float64(fsm.Built().Level)},
		postJSON(t, nodes[0], "AcquireJob", `{"job":"etl","driver":"d1","ttl":"600s"}`))
	require.Equal(t, false, postJSON(t, nodes[1], "AcquireJob", `{"job":"etl","driver":"d2"}`)["acquired"])
	require.Equal(t, "STAGE_STATE_OPEN", postJSON(t, nodes[2], "StartStage", `{"job":"etl","epoch":1,"stage":"s","partitions":2,"reset":true}`)["state"])

	for _, node := range nodes {
		granted := postJSON(t, node, "Commit", `{"job":"etl","stage":"s","partition":0,"attempt":{"epoch":"1"},"manifest":"aGk="}`)
		require.Equal(t, "VERDICT_GRANTED", granted["verdict"])
		require.Equal(t, map[string]any{
			"partition": 0.0, "committed": true, "fencingToken": "1", "host": "", "manifest": "aGk=",
			"attempt": map[string]any{"epoch": "1", "stageAttempt": 0.0, "number": 0.0},
		}, granted["slot"])

		fenced := postJSON(t, node, "RenewJob", `{"job":"etl","epoch":7}`)
		require.Equal(t, "failed_precondition", fenced["code"])
		require.Equal(t, "ERROR_REASON_FENCED", fenced["reason"])

		results := postJSON(t, node, "Batch", `{"calls":[{"getJob":{"job":"etl"}},{},{"renewJob":{"job":"etl","epoch":1}}]}`)["results"].([]any)
		require.Contains(t, results[0], "getJob")
		require.Contains(t, results[1], "error")
		require.Contains(t, results[2], "renewJob")
	}
}

func TestBadRequestsAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	node := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"})
	openStage(t, node.Client(), 2)
	before := postJSON(t, node, "GetJob", `{"job":"j"}`)
	for _, bad := range []struct{ method, body, code, message string }{
		{"Commit", `{"job":"j","stage":`, "invalid_argument", "cannot be read"},
		{"Commit", `{"job":"j","stage":"s","partiton":1,"attempt":{"epoch":1}}`, "invalid_argument", `unknown field "partiton"`},
		{"Commit", `{"job":"j","stage":"s","partition":-1,"attempt":{"epoch":1}}`, "invalid_argument", "partition -1 is out of range"},
		{"Commit", "\xff", "invalid_argument", "cannot be read"},
		{"Commit", ``, "invalid_argument", "job is empty"},
		{"AcquireJob", `{"job":"` + strings.Repeat("n", 513) + `","driver":"d"}`, "invalid_argument", "the limit is 512"},
		{"AcquireJob", `{"job":"` + strings.Repeat("n", 8<<20) + `"}`, "resource_exhausted", "8388608"},
		{"Batch", `{"calls":[{}` + strings.Repeat(",{}", 4096) + `]}`, "invalid_argument", "the limit is 4096"},
	} {
		reply := postJSON(t, node, bad.method, bad.body)
		require.Equal(t, bad.code, reply["code"], bad.message)
		require.Contains(t, reply["message"], bad.message)
	}
	require.Equal(t, before, postJSON(t, node, "GetJob", "\uFEFF{\"job\":\"j\"}\r\n"))
}

func TestFollowerAnswersGRPCWithReflection(t *testing.T) {
	t.Parallel()
	nodes := testcluster.OpenAll(t, testcluster.Configs(t, 3))
	openStage(t, nodes[0].Client(), 1)
	url, ctx := "http://"+nodes[(testcluster.Leader(t, nodes)+1)%3].Address(), testcluster.Context(t)
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	h2c := &http.Client{Transport: &http.Transport{Protocols: protocols}}
	defer h2c.CloseIdleConnections()

	coordinator := gavelv1connect.NewCoordinatorServiceClient(h2c, url, connect.WithGRPC())
	testcluster.WaitFor(t, "a grant", func() bool {
		reply, _ := coordinator.CanCommit(ctx, &gavelv1.CanCommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{Epoch: 1}})
		return reply.GetVerdict() == gavelv1.Verdict_VERDICT_GRANTED
	})
	_, err := coordinator.GetJob(ctx, &gavelv1.GetJobRequest{})
	var failure *connect.Error
	require.ErrorAs(t, err, &failure)
	detail, err := failure.Details()[0].Value()
	require.NoError(t, err)
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, detail.(*gavelv1.Error).GetReason())

	stream := grpcreflect.NewClient(h2c, url, connect.WithGRPC()).NewStream(ctx)
	defer stream.Close()
	services, err := stream.ListServices()
	require.NoError(t, err)
	require.Contains(t, services, protoreflect.FullName("gavel.v1.CoordinatorService"))
	files, err := stream.FileContainingSymbol("gavel.v1.CommitRequest")
	require.NoError(t, err)
	require.NotEmpty(t, files)
}
