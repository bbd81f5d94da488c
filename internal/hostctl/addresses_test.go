package hostctl

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// zone gives each name's address, or "" for one whose server does not answer.
type zone struct{ addresses, names map[string]string }

func (z zone) LookupAddr(_ context.Context, address string) ([]string, error) {
	if name, found := z.names[address]; found {
		return []string{name}, nil
	}
	return nil, &net.DNSError{IsNotFound: true}
}

func (z zone) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	text, found := z.addresses[host]
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	} else if text == "" {
		return nil, &net.DNSError{IsNotFound: !found, IsTimeout: found}
	}
	return []netip.Addr{netip.MustParseAddr(text)}, nil
}

func TestAnAddressInTheExcludeFileDrainsTheHostThatResolvesToIt(t *testing.T) {
	f := newFixture(t)
	f.decommission("operator", time.Minute, "known", "other")
	names := zone{
		addresses: map[string]string{"known": "::ffff:10.0.0.1", "other": "10.0.0.9", "new.example": "10.0.0.2", "moved": "10.0.0.8"},
		names:     map[string]string{"10.0.0.2": "New.Example.", "10.0.0.3": "moved."},
	}
	sync := func(content string) Outcome {
		path := filepath.Join(t.TempDir(), "exclude.xml")
		require.NoError(t, os.WriteFile(path, []byte("<hosts><host><name>"+content+"</name></host></hosts>"), 0o600))
		outcome, err := f.Sync(f.ctx, excludeFile(path, names))
		require.NoError(t, err)
		return outcome
	}
	require.Equal(t, []string{"10.0.0.3", "new.example"}, sync("10.0.0.1, 10.0.0.2, 10.0.0.3").Unknown)
	all := "10.0.0.3[yarn-exclude 1h0m0s] known[operator 1m0s yarn-exclude 1h0m0s] new.example[yarn-exclude 1h0m0s] other[operator 1m0s]"
	require.Equal(t, all, f.notices())

	names.addresses["known"] = ""
	outcome := sync("10.0.0.1, 10.0.0.2, 10.0.0.3, h1:8041")
	require.Contains(t, f.notices(), "known[operator 1m0s yarn-exclude 1h0m0s]", "a failed look-up must not put a host back to work")
	require.Regexp(t, `h1:8041.*; "known" is left`, strings.Join(outcome.Skipped, "; "))

	delete(names.addresses, "known")
	sync("10.0.0.3")
	require.Contains(t, f.notices(), "known[operator 1m0s] new.example[]")
}
