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

func TestDrainFileAsPeopleWriteIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drain")
		for content, want := range map[string]Notice{
			"10 min kernel upgrade":     {Timeout: 10 * time.Minute, Reason: "kernel upgrade"},
			"2 Hours: new disk":         {Timeout: 2 * time.Hour, Reason: "new disk"},
			"5min":                      {Timeout: 5 * time.Minute, Reason: "local drain"},
			"1d":                        {Timeout: 24 * time.Hour, Reason: "local drain"},
			"1.5h, rack 4":              {Timeout: 90 * time.Minute, Reason: "rack 4"},
			"1d12h":                     {Timeout: 36 * time.Hour, Reason: "local drain"},
			"120 kernel upgrade":        {Timeout: 2 * time.Minute, Reason: "kernel upgrade"},
			"120 5s of work":            {Timeout: 2 * time.Minute, Reason: "5s of work"},
			"1m0s min version":          {Timeout: time.Minute, Reason: "min version"},
			"99999999999999":            {Timeout: Never, Reason: "local drain"},
			"kernel upgrade\n":          {Timeout: time.Hour, Reason: "kernel upgrade"},
			"2026-12-29 kernel upgrade": {Timeout: time.Hour, Reason: "2026-12-29 kernel upgrade"},
			"2nd disk failed":           {Timeout: time.Hour, Reason: "2nd disk failed"},
			"10.0.0.7 is bad":           {Timeout: time.Hour, Reason: "10.0.0.7 is bad"},
			"- reboot":                  {Timeout: time.Hour, Reason: "- reboot"},
		} {
			save(t, path, content, 0)
			found := requireNotice(t, File(path))
			assert.Equal(t, want, Notice{Timeout: found.Timeout, Reason: found.Reason}, content)
		}
	})
}

func TestDrainFileThatCannotBeReadStillGivesNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "drain")
		for content, cause := range map[string]string{"\x00\x00": "NUL", "90s " + strings.Repeat("x", 4096): "limit"} {
			save(t, path, content, 0)
			found := requireNotice(t, File(path))
			assert.Equal(t, DefaultTimeout, found.Timeout)
			assert.Contains(t, found.Reason, cause)
		}
	})
	requireUnclear(t, File(t.TempDir()), "not a regular file")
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
