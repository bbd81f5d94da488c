package fsm_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/fsm"
)

// The file has logs that the first release applied: random calls about hosts, lapses, gossip and aging, on three jobs.
// Each line is an entry in hex and the CRC-32 of that release's snapshot after it. An empty line starts another log.
func TestFirstReleasesLogReplaysToTheSameBytes(t *testing.T) {
	file, err := os.Open("testdata/level1.log.gz")
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	text, err := gzip.NewReader(file)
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
