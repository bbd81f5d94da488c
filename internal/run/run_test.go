package run

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/gavel/gavel/internal/testcluster"
)

func TestListsAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a b\r\nç\r\n")
	require.NoError(t, err)
	for _, list := range []string{"a b\nç\n", "a b\r\nç", "a b\rç\r", "\uFEFFa b\n\n  \nç\n\n", " a b \t\n\"ç\"\n", "a b\x00ç\x00", utf16} {
		paths, err := ReadList(strings.NewReader(list))
		require.NoError(t, err)
		require.Equal(t, []string{"a b", "ç"}, paths, "%q", list)
	}

	t.Chdir(t.TempDir())
	testcluster.WriteFiles(t, ".", map[string]string{"padded ": ""})
	paths, err := ReadList(strings.NewReader("padded \nlatin-\xe9\n"))
	require.NoError(t, err)
	require.Equal(t, []string{"padded ", "latin-\xe9"}, paths)
}

func TestNameTemplates(t *testing.T) {
	for template, want := range map[string]string{
		DefaultName: "part-00000", "{name}.gz": "a.tar.txt.gz", "{stem}": "a.tar", "{path}": "in/a.tar.txt", "x/{}": "x/in/a.tar.txt",
	} {
		names, err := outputNames(template, []string{"/in/./a.tar.txt"})
		require.NoError(t, err)
		require.Equal(t, []string{want}, names)
	}
	_, err := outputNames("{path}", []string{"../a"})
	require.ErrorContains(t, err, "not a plain path")
	_, err = outputNames("{name}", []string{"{index}", "00000"})
	require.NoError(t, err, "an input's name is not a template")

	names, err := outputNames(DefaultName, make([]string, 100_001))
	require.NoError(t, err)
	require.IsIncreasing(t, names)
}

func TestDirectoryInputChangesWithAnythingInIt(t *testing.T) {
	dir := t.TempDir()
	seen := map[string]bool{}
	for _, change := range []func() error{
		func() error { return os.WriteFile(dir+"/a", []byte("1"), 0o666) },
		func() error { return os.WriteFile(dir+"/a", []byte("2"), 0o666) },
		func() error { return os.Rename(dir+"/a", dir+"/b") },
		func() error { return os.Mkdir(dir+"/empty", 0o777) },
		func() error { return os.Symlink("nowhere", dir+"/link") },
	} {
		require.NoError(t, change())
		in, err := readInput(t.Context(), dir, input{})
		require.NoError(t, err)
		require.False(t, seen[in.SHA256])
		seen[in.SHA256] = true
	}
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(dir, link))
	in, err := readInput(t.Context(), link, input{})
	require.NoError(t, err)
	require.True(t, seen[in.SHA256])
}

func TestUntouchedInputIsNotReadAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a")
	require.NoError(t, os.WriteFile(path, []byte("1"), 0o666))
	var known input
	testcluster.WaitFor(t, "the file to settle", func() bool {
		known, _ = readInput(t.Context(), path, input{})
		return known.Stamp != ""
	})
	known.SHA256 = "from the cache"
	in, err := readInput(t.Context(), path, known)
	require.NoError(t, err)
	require.Equal(t, known, in)

	// An edit that keeps the size and the modification time, as rsync or tar can make.
	info, _ := os.Stat(path)
	require.NoError(t, os.WriteFile(path, []byte("2"), 0o666))
	require.NoError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	in, err = readInput(t.Context(), path, known)
	require.NoError(t, err)
	require.NotEqual(t, known.SHA256, in.SHA256)
}

func TestOnlyTheEndOfStderrIsKept(t *testing.T) {
	require.Equal(t, "abcd", string(readEnd(strings.NewReader("abcd"), 4)))
	require.Equal(t, "[6 earlier bytes are left out]\nghij", string(readEnd(iotest.OneByteReader(strings.NewReader("abcdefghij")), 4)))
}

func TestFilesThatACommandNames(t *testing.T) {
	t.Chdir(t.TempDir())
	testcluster.WriteFiles(t, ".", map[string]string{"a.awk": "", "my rules": "", "conf/b.yaml": "", "log": "", "bin/tool": ""})
	require.NoError(t, os.Chmod("bin/tool", 0o777))
	tool, _ := filepath.Abs("bin/tool")
	t.Setenv("PATH", filepath.Dir(tool))
	t.Setenv("HOME", ".")
	t.Setenv("CONF", "conf")
	for arg, want := range map[string][]string{
		"my rules":                          {"my rules"},
		"--rules=my rules":                  {"my rules"},
		`tool -f a.awk "my rules" >> log`:   {"my rules", tool, "a.awk"},
		"x<conf/b.yaml 2>log;./a.awk":       {"conf/b.yaml", "./a.awk"},
		"conf":                              nil,
		`awk -fa.awk >"log"`:                {"a.awk"},
		`grep -c \> log`:                    {"log"},
		`awk -f ~/a.awk "$CONF/b.yaml"`:     {"conf/b.yaml", "./a.awk"},
		"cd conf && awk -f ../a.awk b.yaml": {"a.awk", "conf/b.yaml"},
	} {
		require.Equal(t, want, namedFiles("", []string{arg}), arg)
	}
	require.Contains(t, possibleNames([]string{"-c", `cat "$1.meta"`, "sh", "{}"}), "{}.meta")
	require.Contains(t, possibleNames([]string{"-c", `cat "${GAVEL_TASK_INPUT}.meta"`}), "{}.meta")
}

func TestDamagedLineOfTheJournalIsNoResult(t *testing.T) {
	whole := result{Key: "k", Files: []resultFile{{Name: "a", SHA256: "12", Mode: 0o644}}}
	parsed, ok := parseResult(whole.line())
	require.True(t, ok)
	require.Equal(t, whole, parsed)
	line := string(whole.line())
	for _, damaged := range []string{line[:len(line)-2], strings.Replace(line, `"a"`, `"b"`, 1), "", string(result{Files: []resultFile{{Name: "../a"}}}.line())} {
		_, ok := parseResult([]byte(damaged))
		require.False(t, ok, damaged)
	}
}

func TestWorkDirMustGiveFilesTheOutputsGroup(t *testing.T) {
	plain, shared := t.TempDir(), t.TempDir()
	require.True(t, canStandIn(plain, shared))
	require.False(t, canStandIn(plain+"/absent", shared))
	if os.Chown(shared, -1, os.Getgid()+1) != nil {
		t.Skip("this user has no other group to give a directory")
	}
	require.NoError(t, os.Chmod(shared, 0o777|os.ModeSetgid))
	require.False(t, canStandIn(plain, shared))
}
