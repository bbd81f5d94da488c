package notice

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func save(t *testing.T, path, content string, age time.Duration) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
}

func TestDrainFileCountsFromItsLastChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drain")
		for content, want := range map[string]time.Duration{
			"": time.Hour - 10*time.Second, "\n": time.Hour - 10*time.Second,
			"90s\n": 80 * time.Second, "\ufeff 0120\r\n": 110 * time.Second, "1M30S kernel": 80 * time.Second,
			"5": 0, "0": 0, "Never": Never, "-1": Never,
		} {
			save(t, path, content, 10*time.Second)
			assert.Equal(t, want, requireNotice(t, File(path)).Timeout, "%q", content)
		}
		save(t, path, "90s", -time.Hour)
		assert.Equal(t, 90*time.Second, requireNotice(t, File(path)).Timeout, "written in the future")
	})
}

func TestDrainFileIDFollowsContentAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drain")
		source := File(path)
		requireNoNotice(t, source)
		save(t, path, "", time.Second)
		empty := requireNotice(t, source)
		save(t, path, "90s\n", time.Second)
		filled := requireNotice(t, source)
		assert.NotEqual(t, empty.ID, filled.ID)
		assert.Equal(t, filled.ID, requireNotice(t, File(path)).ID)
		save(t, path, "90s\n", 0)
		assert.NotEqual(t, filled.ID, requireNotice(t, source).ID)
		require.NoError(t, os.Remove(path))
		requireNoNotice(t, source)
	})
}

func TestBadDrainFileIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drain")
	for _, content := range []string{"1d", "-", "99999999999999", "\x00\x00", "90s " + strings.Repeat("x", 4096)} {
		save(t, path, content, 0)
		requireUnclear(t, File(path), path)
	}
	requireUnclear(t, File(t.TempDir()), "not a regular file")
}

func TestDrainFileWithOnlyAReasonGivesTheDefaultNotice(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drain")
	save(t, path, "kernel upgrade\n", 0)
	notice := requireNotice(t, File(path))
	assert.Equal(t, "kernel upgrade", notice.Reason)
	assert.InDelta(t, DefaultTimeout, notice.Timeout, float64(time.Minute))
}

func TestWriteFileIsReadBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drain")
	require.NoError(t, WriteFile(path, 90*time.Second, "new\n\x00kernel"))
	notice := requireNotice(t, File(path))
	assert.InDelta(t, 90, notice.Timeout.Seconds(), 20)
	assert.Equal(t, "new kernel", notice.Reason)

	require.NoError(t, WriteFile(path, -time.Hour, strings.Repeat("€", 5000)))
	notice = requireNotice(t, File(path))
	assert.Equal(t, Never, notice.Timeout)
	assert.Equal(t, strings.Repeat("€", 66), notice.Reason)

	assert.ErrorContains(t, WriteFile(filepath.Join(path, "below"), 0, ""), "below")
}
