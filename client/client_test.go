package client_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/api/gavel/v1/gavelv1connect"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
)

type backendFunc func(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error)

func (f backendFunc) ClusterID() string { return "test" }

func (f backendFunc) Batch(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
	return f(ctx, calls)
}

func grantAll(calls []*gavelv1.Call) []*gavelv1.Result {
	var results []*gavelv1.Result
	for _, call := range calls {
		slot := &gavelv1.Slot{Partition: call.GetCommit().GetPartition(), Manifest: call.GetCommit().GetManifest()}
		results = append(results, protocol.NewResult(&gavelv1.CommitResponse{Verdict: gavelv1.Verdict_VERDICT_GRANTED, Slot: slot}))
	}
	return results
}

func commitOf(partition int32, manifest []byte) *gavelv1.CommitRequest {
	return &gavelv1.CommitRequest{Job: "j", Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: 1}, Manifest: manifest}
}

func TestCallsThatWaitTogetherAreSentTogetherWithinTheLimits(t *testing.T) {
	for manifestBytes, want := range map[int][]int{10: {1, 99}, 400 << 10: {1, 3, 3, 3}} {
		synctest.Test(t, func(t *testing.T) {
			var sizes []int
			gate := make(chan struct{})
			c := client.InProcess(backendFunc(func(_ context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
				sizes = append(sizes, len(calls))
				<-gate
				return grantAll(calls), nil
			}))
			defer c.Close()
			var callers sync.WaitGroup
			for partition := range int32(100) {
				callers.Go(func() {
					reply, err := c.Commit(t.Context(), commitOf(partition, make([]byte, manifestBytes)))
					assert.NoError(t, err)
					assert.Equal(t, partition, reply.GetSlot().GetPartition())
				})
				synctest.Wait()
			}
			close(gate)
			callers.Wait()
			require.Equal(t, want, sizes[:len(want)])
		})
	}
}

func TestNoAnswerIsUnknownAndIsRetriedWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pauses, last := map[time.Duration]bool{}, time.Now()
		c := client.InProcess(backendFunc(func(context.Context, []*gavelv1.Call) ([]*gavelv1.Result, error) {
			pauses[time.Since(last)], last = true, time.Now()
			if len(pauses)%2 == 0 {
				return nil, errors.New("the disk is on fire")
			}
			return []*gavelv1.Result{protocol.NewResult(protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_OVERLOADED, "the disk is on fire"))}, nil
		}))
		defer c.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		reply, err := c.Commit(ctx, commitOf(0, nil))
		require.Nil(t, reply)
		require.ErrorIs(t, err, client.ErrUnknown)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "the disk is on fire")
		require.Zero(t, client.Reason(err))
		require.InDelta(t, 130, len(pauses), 40, "pauses should all differ, and level off near half a second")
	})
}

func TestRefusalIsNotRetried(t *testing.T) {
	tries := 0
	c := client.InProcess(backendFunc(func(context.Context, []*gavelv1.Call) ([]*gavelv1.Result, error) {
		tries++
		return []*gavelv1.Result{protocol.NewResult(protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_FENCED, "no"))}, nil
	}))
	defer c.Close()
	_, err := c.RenewJob(t.Context(), &gavelv1.RenewJobRequest{Job: "j"})
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_FENCED, client.Reason(err))
	require.NotErrorIs(t, err, client.ErrUnknown)

	_, err = c.RenewJob(t.Context(), nil)
	require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, client.Reason(err))
	require.Equal(t, 1, tries, "a bad call is not sent")
}

func TestAnotherCallsRefusalDoesNotPassForThisOnes(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	c := client.InProcess(backendFunc(func(life context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
		cancel(protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_FENCED, "a neighbour failed"))
		<-life.Done()
		return grantAll(calls), nil
	}))
	defer c.Close()
	_, err := c.Commit(ctx, commitOf(0, nil))
	require.ErrorIs(t, err, client.ErrUnknown)
	require.ErrorIs(t, err, context.Canceled)
	require.Zero(t, client.Reason(err))
}

func TestWholeStageIsNotTornByAStopBetweenPages(t *testing.T) {
	state := gavelv1.StageState_STAGE_STATE_SEALED
	c := client.InProcess(backendFunc(func(context.Context, []*gavelv1.Call) ([]*gavelv1.Result, error) {
		page := &gavelv1.GetStageResponse{State: state}
		if state == gavelv1.StageState_STAGE_STATE_SEALED {
			page.Slots, page.NextPageToken, state = []*gavelv1.Slot{{}}, "more", gavelv1.StageState_STAGE_STATE_PUBLISHED
		}
		return []*gavelv1.Result{protocol.NewResult(page)}, nil
	}))
	defer c.Close()
	whole, err := c.GetWholeStage(t.Context(), &gavelv1.GetStageRequest{Job: "j", Stage: "s"})
	require.NoError(t, err)
	require.Equal(t, gavelv1.StageState_STAGE_STATE_PUBLISHED, whole.GetState())
	require.Empty(t, whole.GetSlots())
}

func TestLongWatchIsMadeOfShortOnes(t *testing.T) {
	var waits []time.Duration
	c := client.InProcess(backendFunc(func(_ context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
		waits = append(waits, calls[0].GetGetJob().GetWait().AsDuration())
		return []*gavelv1.Result{protocol.NewResult(&gavelv1.GetJobResponse{Revision: uint64(len(waits))})}, nil
	}))
	defer c.Close()
	job, err := c.GetJob(t.Context(), &gavelv1.GetJobRequest{Job: "j", AfterRevision: 1, Wait: durationpb.New(time.Hour)})
	require.NoError(t, err)
	require.EqualValues(t, 2, job.GetRevision())
	_, err = c.GetJob(t.Context(), &gavelv1.GetJobRequest{Job: "j", AfterRevision: 100, Wait: durationpb.New(4 * time.Second)})
	require.NoError(t, err)
	require.Equal(t, []time.Duration{3 * time.Second, 3 * time.Second, 3 * time.Second, time.Second}, waits)
}

func TestClosedClientNeverGrants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := client.InProcess(backendFunc(func(ctx context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
			<-ctx.Done()
			return grantAll(calls), nil
		}))
		underWay := make(chan error)
		go func() {
			_, err := c.Commit(t.Context(), commitOf(0, nil))
			underWay <- err
		}()
		synctest.Wait()
		require.NoError(t, c.Close())
		err := <-underWay
		require.ErrorIs(t, err, client.ErrClosed)
		require.ErrorIs(t, err, client.ErrUnknown)

		_, err = c.CanCommit(t.Context(), &gavelv1.CanCommitRequest{Job: "j", Stage: "s", Attempt: &gavelv1.Attempt{}})
		require.ErrorIs(t, err, client.ErrClosed)
		require.NotErrorIs(t, err, client.ErrUnknown)
	})
}

func TestCallerMayReuseItsRequestAfterGivingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		arrived := make(chan string)
		c := client.InProcess(backendFunc(func(_ context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
			time.Sleep(time.Minute)
			arrived <- string(calls[0].GetCommit().GetManifest())
			return grantAll(calls), nil
		}))
		defer c.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		buffer := []byte("mine")
		_, err := c.Commit(ctx, commitOf(0, buffer))
		require.ErrorIs(t, err, client.ErrUnknown)
		clear(buffer)
		require.Equal(t, "mine", <-arrived)
	})
}

func TestResultsOfAnEmbeddedNodeAreTheCallersOwn(t *testing.T) {
	c, ctx := testcluster.Open(t, cluster.Config{DataDir: t.TempDir()}).Client(), testcluster.Context(t)
	_, err := c.AcquireJob(ctx, &gavelv1.AcquireJobRequest{Job: "j", Driver: "d"})
	require.NoError(t, err)
	_, err = c.StartStage(ctx, &gavelv1.StartStageRequest{Job: "j", Epoch: 1, Stage: "s", Partitions: 1})
	require.NoError(t, err)
	for range 2 {
		reply, err := c.Commit(ctx, commitOf(0, []byte("kept")))
		require.NoError(t, err)
		require.Equal(t, "kept", string(reply.GetSlot().GetManifest()))
		clear(reply.GetSlot().GetManifest())
	}
}

func TestClientSkipsDeadAndSilentServersAndGoesToTheLeader(t *testing.T) {
	nodes := testcluster.OpenAll(t, testcluster.Configs(t, 3))
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	follower := nodes[(testcluster.Leader(t, nodes)+1)%3]
	proxy := httptest.NewServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: follower.Address()}))
	defer proxy.Close()

	c, ctx := testcluster.Client(t, testcluster.Addresses(t, 1)[0], silent.Addr().String(), proxy.Listener.Addr().String()), testcluster.Context(t)
	_, err = c.ListJobs(ctx, &gavelv1.ListJobsRequest{})
	require.NoError(t, err)
	require.Equal(t, follower.Status().GetClusterId(), c.ClusterID())

	proxy.Close() // Now no address that the client was given works.
	_, err = c.ListJobs(ctx, &gavelv1.ListJobsRequest{})
	require.NoError(t, err)
}

// serveFake answers batches, and no stream.
func serveFake(t *testing.T, answer func(ctx context.Context, calls int) (term string)) string {
	server := httptest.NewServer(connect.NewUnaryHandler(gavelv1connect.CoordinatorServiceBatchProcedure,
		func(ctx context.Context, request *connect.Request[gavelv1.BatchRequest]) (*connect.Response[gavelv1.BatchResponse], error) {
			response := connect.NewResponse(&gavelv1.BatchResponse{Results: grantAll(request.Msg.GetCalls())})
			response.Header().Set(wire.ClusterHeader, "fake")
			response.Header().Set(wire.TermHeader, answer(ctx, len(request.Msg.GetCalls())))
			return response, nil
		}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestClientLeavesASilentServerForANewerLeaderOnly(t *testing.T) {
	var tries, asked atomic.Int32
	askedBeforeLeaving := make(chan int32, 1)
	silent := serveFake(t, func(ctx context.Context, _ int) string {
		if tries.Add(1) > 1 {
			<-ctx.Done()
			askedBeforeLeaving <- asked.Load()
		}
		return "5"
	})
	other := serveFake(t, func(_ context.Context, calls int) string {
		if calls == 0 && asked.Add(1) < 3 {
			return "5"
		}
		return "6"
	})
	c := testcluster.Client(t, silent, other)
	calls := []*gavelv1.Call{protocol.NewCall(commitOf(0, nil))}
	for range 2 {
		_, err := c.Batch(testcluster.Context(t), &gavelv1.BatchRequest{Calls: calls})
		require.NoError(t, err)
	}
	require.EqualValues(t, 3, <-askedBeforeLeaving)
}

func TestClientWorksThroughAProxyThatCannotUpgrade(t *testing.T) {
	node := testcluster.Open(t, cluster.Config{DataDir: t.TempDir(), Bind: "127.0.0.1:0"})
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: node.Address()})
	var upgrades atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Upgrade") != "" {
			upgrades.Add(1)
			request.Header.Del("Upgrade")
		}
		forward.ServeHTTP(w, request)
	}))
	defer proxy.Close()
	_, err := node.Client().ListJobs(testcluster.Context(t), &gavelv1.ListJobsRequest{})
	require.NoError(t, err)
	c := testcluster.Client(t, proxy.Listener.Addr().String())
	for range 3 {
		_, err := c.ListJobs(testcluster.Context(t), &gavelv1.ListJobsRequest{})
		require.NoError(t, err)
	}
	require.EqualValues(t, 1, upgrades.Load())
}

func TestBrokenConnectionIsNoReasonToLeaveAServer(t *testing.T) {
	var tries atomic.Int32
	breaking := serveFake(t, func(context.Context, int) string {
		if tries.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		return "5"
	})
	other := serveFake(t, func(_ context.Context, calls int) string {
		assert.Zero(t, calls)
		return "0"
	})
	_, err := testcluster.Client(t, breaking, other).Batch(testcluster.Context(t), &gavelv1.BatchRequest{Calls: []*gavelv1.Call{protocol.NewCall(commitOf(0, nil))}})
	require.NoError(t, err)
}

func TestCallWhoseCallerGaveUpIsLeftOutOfItsBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sizes, gate := make(chan int, 10), make(chan struct{})
		c := client.InProcess(backendFunc(func(_ context.Context, calls []*gavelv1.Call) ([]*gavelv1.Result, error) {
			sizes <- len(calls)
			<-gate
			return grantAll(calls), nil
		}))
		defer c.Close()
		var callers sync.WaitGroup
		for partition := range int32(10) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			callers.Go(func() {
				if reply, err := c.Commit(ctx, commitOf(partition, nil)); partition != 3 && assert.NoError(t, err) {
					assert.Equal(t, partition, reply.GetSlot().GetPartition())
				}
			})
			if synctest.Wait(); partition == 3 {
				cancel()
			}
		}
		close(gate)
		callers.Wait()
		require.Equal(t, []int{1, 8}, []int{<-sizes, <-sizes})
	})
}

func TestClientImportsNeitherRaftNorBolt(t *testing.T) {
	imports, err := exec.Command("go", "list", "-deps", ".", "../driver").Output()
	require.NoError(t, err)
	require.Contains(t, string(imports), "connectrpc.com/connect")
	for _, heavy := range []string{"raft", "bolt", "memberlist"} {
		require.False(t, strings.Contains(string(imports), heavy), heavy)
	}
}
