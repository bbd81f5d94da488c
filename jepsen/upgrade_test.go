//go:build upgrade

package jepsen_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/testcluster"
	"github.com/gavel/gavel/internal/wire"
)

func TestUpgradeFromEachReleaseUnderLoad(t *testing.T) {
	current := buildGavel(t, "..")
	for _, commit := range testcluster.Releases(t) {
		t.Run(commit, func(t *testing.T) { testUpgrade(t, buildGavel(t, testcluster.ReleaseSource(t, commit)), current) })
	}
}

// testUpgrade follows the runbook, one server at a time. While the cluster is mixed, each version leads the other, and
// sends it a snapshot. The feature level rises only with the last server.
func testUpgrade(t *testing.T, release, current string) {
	c := startMixedCluster(t, release)
	first, second, third := c.servers[0], c.servers[1], c.servers[2]
	load := startUpgradeLoad(t, c.client)
	underWay := startHeldDrain(t, c.client, "under-way", map[string]uint64{"j": load.epoch})
	live, probes := map[string]uint64{"j": load.epoch, underWay.name: underWay.epoch}, 0
	releaseLevel := c.status(first).GetLevel()
	requireReleaseRules := func() {
		probes++
		if probe := startHeldDrain(t, c.client, fmt.Sprint("probe-", probes), live); releaseLevel == 1 {
			probe.requireFirstRules()
		} else {
			probe.requireSecondRules()
			probe.loseDriver() // Or the next probe's drain would wait for this job too.
		}
	}
	leadWithNewVersion := func(leader *mixedServer) {
		if c.lead(leader); releaseLevel > 1 {
			return
		}
		_, err := underWay.move(testcluster.Client(t, leader.address))
		require.Equal(t, gavelv1.ErrorReason_ERROR_REASON_UPGRADE_PENDING, protocol.Refusal(err).GetReason(), "%v", err)
	}
	step := func(name string, do func()) {
		t.Log(name)
		do()
		c.awaitVoters()
		load.awaitMore()
		requireReleaseRules()
		c.awaitFollowers()
		load.whilePaused(c.requireEqualHashes)
	}

	step("the release leads itself", func() { c.lead(second) })
	step("the release sends a snapshot to the new version", func() { c.restartBehind(first, current, second) })
	step("the new version leads two servers of the release", func() { leadWithNewVersion(first) })
	step("the new version sends a snapshot to the release", func() { c.restartBehind(third, release, first) })
	step("a leader of the release is upgraded", func() {
		c.lead(second)
		c.restart(second, current)
	})
	step("the release leads two servers of the new version", func() { c.lead(third) })
	step("the last server of the release is down for a while", func() {
		c.stop(third)
		leadWithNewVersion(first)
		requireReleaseRules()
		c.start(third, release)
	})

	t.Log("the last server is upgraded")
	c.restart(third, current)
	for _, s := range c.servers {
		testcluster.WaitFor(t, s.address+" to reach this version's level", func() bool { return c.status(s).GetClusterLevel() == fsm.Built().Level })
	}
	c.awaitVoters()
	load.awaitMore()
	underWay.requireSecondRules()
	load.stopAndCheck()
	c.requireEqualHashes()
}

func buildGavel(t *testing.T, source string) (binary string) {
	binary = filepath.Join(t.TempDir(), "gavel")
	testcluster.RunIn(t, source, "go", "build", "-buildvcs=false", "-o", binary, "./cmd/gavel")
	return binary
}

// mixedCluster is three servers, each of which may run another binary. Package jepsen's all run the test's own.
type mixedCluster struct {
	t         *testing.T
	addresses []string
	servers   []*mixedServer
	client    *client.Client
	remote    *wire.Remote
}

type mixedServer struct {
	address, dataDir string
	process          *testcluster.Process
}

func startMixedCluster(t *testing.T, binary string) *mixedCluster {
	c := &mixedCluster{t: t, addresses: testcluster.Addresses(t, 3), remote: wire.NewRemote(nil)}
	t.Cleanup(c.remote.Close)
	for _, address := range c.addresses {
		s := &mixedServer{address: address, dataDir: t.TempDir()}
		c.servers = append(c.servers, s)
		c.start(s, binary)
	}
	c.client = testcluster.Client(t, c.addresses...)
	c.awaitVoters()
	return c
}

func (c *mixedCluster) start(s *mixedServer, binary string) {
	s.process = testcluster.StartProgram(c.t, binary, "", nil, "server", "--data-dir", s.dataDir, "--bind", s.address,
		"--join", strings.Join(c.addresses, ","), "--expect", fmt.Sprint(len(c.addresses)), "--snapshot-after", "16KiB")
}

func (c *mixedCluster) stop(s *mixedServer) {
	s.process.Signal(syscall.SIGTERM)
	require.Zero(c.t, s.process.Wait(), "the exit status of %s", s.address)
}

func (c *mixedCluster) restart(s *mixedServer, binary string) {
	c.stop(s)
	c.start(s, binary)
}

// restartBehind keeps a server down until the leader has dropped the entries that it lacks, and sees it take a snapshot.
func (c *mixedCluster) restartBehind(s *mixedServer, binary string, leader *mixedServer) {
	// After an election the snapshot may have come from the other version, so that try does not count.
	testcluster.WaitFor(c.t, "a snapshot from "+leader.address, func() bool {
		c.stop(s)
		// A snapshot keeps a part of the log since the one before, and the first may have begun before the server stopped.
		for range 3 {
			last := c.status(leader).GetSnapshotIndex()
			testcluster.WaitFor(c.t, "a new snapshot", func() bool { return c.status(leader).GetSnapshotIndex() > last })
		}
		c.lead(leader)
		term := c.status(leader).GetTerm()
		c.start(s, binary)
		s.process.WaitForText("Installed remote snapshot")
		return c.status(leader).GetTerm() == term
	})
}

// status is nil if the server does not answer.
func (c *mixedCluster) status(s *mixedServer) *gavelv1.GetStatusResponse {
	return c.statusWith(s, nil)
}

func (c *mixedCluster) statusWith(s *mixedServer, request *gavelv1.GetStatusRequest) *gavelv1.GetStatusResponse {
	ctx, cancel := context.WithTimeout(c.t.Context(), testcluster.Patience)
	defer cancel()
	status, _ := c.remote.Status(ctx, s.address, request)
	return status
}

func (c *mixedCluster) lead(s *mixedServer) {
	testcluster.WaitFor(c.t, s.address+" to lead", func() bool {
		status := c.status(s)
		if status != nil && status.GetRole() != gavelv1.Role_ROLE_LEADER {
			// A transfer is refused or lost if the server lags just then, and is asked for again.
			_, _ = c.client.TransferLeader(testcluster.Context(c.t), &gavelv1.TransferLeaderRequest{Id: status.GetId()})
		}
		return status.GetRole() == gavelv1.Role_ROLE_LEADER
	})
}

// awaitVoters is the runbook's "gavel member list --wait-voters 3".
func (c *mixedCluster) awaitVoters() {
	testcluster.WaitFor(c.t, "three healthy voters", func() bool {
		list, err := c.client.ListMembers(testcluster.Context(c.t), &gavelv1.ListMembersRequest{})
		require.NoError(c.t, err)
		voters := 0
		for _, member := range list.GetMembers() {
			if member.GetVoter() && member.GetHealthy() {
				voters++
			}
		}
		return voters == len(c.servers)
	})
}

// awaitFollowers returns once every server has applied all that any had. Two servers are enough for writes to go on,
// so those alone do not show that the third follows.
func (c *mixedCluster) awaitFollowers() {
	var goal uint64
	for _, s := range c.servers {
		goal = max(goal, c.status(s).GetAppliedIndex())
	}
	for _, s := range c.servers {
		testcluster.WaitFor(c.t, s.address+" to catch up", func() bool { return c.status(s).GetAppliedIndex() >= goal })
	}
}

func (c *mixedCluster) requireEqualHashes() {
	var hashes map[string]bool
	testcluster.WaitFor(c.t, "every server at one index", func() bool {
		indexes := map[uint64]bool{}
		hashes = map[string]bool{}
		for _, s := range c.servers {
			status := c.statusWith(s, &gavelv1.GetStatusRequest{HashState: true})
			indexes[status.GetHashedIndex()], hashes[status.GetStateHash()] = true, true
		}
		return len(indexes) == 1 && !indexes[0]
	})
	require.Len(c.t, hashes, 1)
	require.NotContains(c.t, hashes, "")
}
