package fsm_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/fsm"
)

var recordLog = flag.Bool("record-log", false, "write logs of this version's feature level to a new file under testdata")

// Each file has logs that a release applied: random calls about hosts, lapses, gossip and aging. Each line is an entry
// in hex and the CRC-32 of that release's snapshot after it. An empty line starts another log.
func TestReleasedLogsReplayToTheSameBytes(t *testing.T) {
	if *recordLog {
		recordLogs(t, fmt.Sprintf("testdata/level%d.log.gz", fsm.Built().Level))
	}
	paths, _ := filepath.Glob("testdata/level*.log.gz")
	require.GreaterOrEqual(t, len(paths), 2)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { replayLogs(t, path) })
	}
}

func replayLogs(t *testing.T, path string) {
	compressed, err := os.ReadFile(path)
	require.NoError(t, err)
	text, err := gzip.NewReader(bytes.NewReader(compressed))
	require.NoError(t, err)
	m, lines, number := newMachineAtFirstLevel(t), bufio.NewScanner(text), 0
	for lines.Scan() {
		if number++; lines.Text() == "" {
			m.State = &fsm.State{}
			continue
		}
		var entry []byte
		var want uint32
		_, err := fmt.Fscanf(strings.NewReader(lines.Text()), "%x %x", &entry, &want)
		require.NoError(t, err)
		_, err = m.Apply(entry)
		require.NoError(t, err)
		require.Equal(t, want, crc32.ChecksumIEEE(m.saved()), "line %d", number)
		if number%50 == 0 {
			m.restart()
		}
	}
	require.NoError(t, lines.Err())
	require.Greater(t, number, 3000)
}

func recordLogs(t *testing.T, path string) {
	require.NoFileExists(t, path, "what was released is never recorded again")
	var compressed bytes.Buffer
	text := gzip.NewWriter(&compressed)
	for seed := range uint64(6) {
		w := newHostWorld(t, seed, map[string]int{})
		w.applied = func(entry []byte) { fmt.Fprintf(text, "%x %x\n", entry, crc32.ChecksumIEEE(w.steady.saved())) }
		for len(w.history) < 400 {
			w.step()
		}
		fmt.Fprintln(text)
	}
	require.NoError(t, text.Close())
	require.NoError(t, os.WriteFile(path, compressed.Bytes(), 0o666))
}
