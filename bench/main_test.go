package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func runBench(t *testing.T, into any, args ...string) {
	var printed bytes.Buffer
	command, dir := newCommand(), t.TempDir()
	command.SetArgs(append(args, "--short", "--json", "--dir", dir))
	command.SetOut(&printed)
	command.SetErr(t.Output())
	require.NoError(t, command.ExecuteContext(t.Context()))
	require.NoError(t, json.Unmarshal(printed.Bytes(), into))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

// These show that the benchmarks run, and pass their own checks of the winners. They judge no speed.

func TestComparisonRunsOnBothSides(t *testing.T) {
	t.Parallel()
	var c comparison
	chart := filepath.Join(t.TempDir(), "chart.svg")
	runBench(t, &c, "--only", "callers_1024_batched,clients_64", "--chart", chart)
	require.Len(t, c.Ratios, 2)
	for key, got := range c.Ratios {
		require.Positive(t, c.Etcd[key].Decisions)
		require.InDelta(t, c.Gavel[key].DecisionsPerSecond/c.Etcd[key].DecisionsPerSecond, got, 0.011)
	}
	drawn, err := os.ReadFile(chart)
	require.NoError(t, err)
	var svg struct {
		Bars []struct{} `xml:"rect"`
	}
	require.NoError(t, xml.Unmarshal(drawn, &svg))
	require.Len(t, svg.Bars, 1+2*2)
}

func TestCutReplacesTheLeaderOnBothSides(t *testing.T) {
	t.Parallel()
	var f failovers
	runBench(t, &f, "failover", "--only", "cut")
	require.Equal(t, []int{2, 2}, []int{f["cut"].Gavel.Samples, f["cut"].Etcd.Samples})
}
