package credentials

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func initialized(t *testing.T) (dir string, a Authority) {
	dir = t.TempDir()
	_, err := Init(dir, []string{"a.example:7600", "10.0.0.1", "B.example."})
	require.NoError(t, err)
	a, err = OpenAuthority(filepath.Join(dir, AuthorityDir))
	require.NoError(t, err)
	return dir, a
}

func rewrite(t *testing.T, path string, change func(string) string) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte(change(string(text))), 0o600))
}

func TestEachHolderGetsOnlyItsOwnFilesAndNobodyElseCanReadThem(t *testing.T) {
	dir, a := initialized(t)
	_, err := a.IssueToken(filepath.Join(dir, "agent"), RoleAgent, "", 0)
	require.NoError(t, err)
	for holder, want := range map[string]string{
		ServerDir: "ca.crt gossip.key peer.key revoked server.crt server.key token.pub", AdminDir: "ca.crt token", "agent": "ca.crt gossip.key token",
	} {
		entries, err := os.ReadDir(filepath.Join(dir, holder))
		require.NoError(t, err)
		var names []string
		for _, entry := range entries {
			info, _ := entry.Info()
			require.Zero(t, info.Mode()&0o077)
			names = append(names, entry.Name())
		}
		require.Equal(t, want, strings.Join(names, " "))
	}
}

func TestFilesAsPeopleSaveThemMeanTheSame(t *testing.T) {
	for name, save := range map[string]func(string) string{
		"Windows": func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
		"old Mac": func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"pasted":  func(text string) string { return "\n  " + strings.TrimSpace(strings.ReplaceAll(text, "\n", " \n  ")) },
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return text
		},
	} {
		dir, a := initialized(t)
		revoked, err := a.IssueToken(filepath.Join(dir, "revoked"), RoleRead, "", 0)
		require.NoError(t, err)
		rewrite(t, filepath.Join(dir, ServerDir, revokedFile), func(text string) string { return text + strings.ToUpper(revoked.ID) + " # lost\n" })
		paths, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
		for _, path := range paths {
			rewrite(t, path, save)
		}
		a, err = OpenAuthority(filepath.Join(dir, AuthorityDir))
		require.NoError(t, err)
		require.NoError(t, a.IssueServer(filepath.Join(dir, ServerDir), nil, time.Hour), name)
		server, err := Open(filepath.Join(dir, ServerDir), Server, nil)
		require.NoError(t, err, name)
		for holder, works := range map[string]bool{AdminDir: true, "revoked": false} {
			store, err := Open(filepath.Join(dir, holder), Client, nil)
			require.NoError(t, err, name)
			_, err = server.Verify(store.Token())
			require.Equal(t, works, err == nil, "%s: %v", name, err)
		}
	}
}

func TestBadFileIsNamedAndNeverQuoted(t *testing.T) {
	for _, name := range []string{caFile, certFile, keyFile, tokenPubFile, revokedFile, gossipKeyFile, peerKeyFile, tokenFile} {
		dir, _ := initialized(t)
		require.NoError(t, os.WriteFile(filepath.Join(dir, ServerDir, name), []byte("hunter2"), 0o600))
		_, err := Open(filepath.Join(dir, ServerDir), Server, nil)
		require.ErrorContains(t, err, name)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestNoKeyIsOverwrittenByMistake(t *testing.T) {
	dir, a := initialized(t)
	other, _ := initialized(t)
	_, err := Init(dir, nil)
	require.ErrorContains(t, err, "not empty")
	for _, out := range []string{filepath.Join(dir, AuthorityDir), filepath.Join(dir, AdminDir), filepath.Join(other, ServerDir), dir} {
		require.ErrorContains(t, a.IssueServer(out, nil, time.Hour), "holds other files")
	}
	_, err = a.IssueToken(filepath.Join(dir, ServerDir), RoleRead, "", 0)
	require.ErrorContains(t, err, "holds other files")
	_, err = a.IssueToken(filepath.Join(dir, "new"), RoleRead, "etl/", 0)
	require.ErrorContains(t, err, "only a driver's")
	_, err = Init(filepath.Join(dir, "new"), []string{"https://a"})
	require.Error(t, err)
	require.NoDirExists(t, filepath.Join(dir, "new"))
}

func TestRenewalUndoesNoChangeOfKeysAndLosesNoTokensID(t *testing.T) {
	dir, a := initialized(t)
	serverDir, adminDir, rotated := filepath.Join(dir, ServerDir), filepath.Join(dir, AdminDir), newSecret()
	rewrite(t, filepath.Join(serverDir, peerKeyFile), func(string) string { return rotated })
	require.NoError(t, a.IssueServer(serverDir, nil, time.Hour))
	renewed, err := readTexts(serverDir, peerKeyFile, certFile, keyFile)
	require.NoError(t, err)
	require.Equal(t, rotated, renewed[peerKeyFile])
	require.Subset(t, renewed.hosts(), []string{"a.example", "10.0.0.1"})

	first, err := ReadGrant(adminDir)
	require.NoError(t, err)
	_, err = a.IssueToken(adminDir, RoleRead, "", 0)
	require.ErrorContains(t, err, "not for this role")
	second, err := a.IssueToken(adminDir, RoleAdmin, "", 0)
	require.NoError(t, err)
	issued, err := readTexts(a.dir, issuedFile)
	require.NoError(t, err)
	require.Equal(t, []string{first.ID, second.ID}, issued.words(issuedFile))

	require.NoError(t, os.Remove(filepath.Join(serverDir, revokedFile)))
	_, err = Open(serverDir, Server, nil)
	require.ErrorContains(t, err, "needs the file revoked")
}
