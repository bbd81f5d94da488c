package cli

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

func TestNamesStayTextInLogsOfBothFormats(t *testing.T) {
	t.Parallel()
	const reason = "red\x1b[31m\"\n2026-01-01 [ERROR] forged"
	for _, format := range []string{"text", "json"} {
		address := testcluster.Addresses(t, 1)[0]
		server := testcluster.Start(t, t.TempDir(), nil, "server", "--data-dir", "data", "--bind", address, "--log-format", format, "--log-level", "trace")
		gavel(t, "", 0, "host", "decommission", "w", "--reason", reason, "--servers", address)
		shown := gavel(t, "", 0, "host", "list", "--servers", address)
		require.Contains(t, shown, "forged")
		server.Signal(syscall.SIGTERM)
		require.Zero(t, server.Wait())

		refused := testcluster.Start(t, t.TempDir(), nil, "server", "--data-dir", "data", "--credentials", reason, "--log-format", format)
		require.NotZero(t, refused.Wait())
		require.Contains(t, refused.Stderr(), "forged")
		for _, text := range []string{shown, server.Stderr(), refused.Stderr()} {
			require.NotContains(t, text, "\x1b")
		}
		require.NotContains(t, shown+server.Stderr(), "\n2026-01-01")
		for line := range strings.Lines(server.Stderr() + refused.Stderr()) {
			require.Equal(t, format == "json", json.Valid([]byte(line)), line)
		}
	}
}
