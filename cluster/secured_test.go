package cluster_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/cluster"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/testcluster"
)

// secured is a cluster with credentials.
type secured struct {
	t         *testing.T
	keys      string
	authority credentials.Authority
	configs   []cluster.Config
	nodes     []*cluster.Node
	http      *http.Client
}

// newSecured opens no node yet.
func newSecured(t *testing.T, count int) *secured {
	s := &secured{t: t, keys: t.TempDir(), configs: testcluster.Configs(t, count)}
	_, err := credentials.Init(s.keys, nil)
	require.NoError(t, err)
	s.authority, err = credentials.OpenAuthority(s.dir(credentials.AuthorityDir))
	require.NoError(t, err)
	for i := range s.configs {
		s.configs[i].Credentials = s.dir(credentials.ServerDir)
	}
	// It checks the host's name, as curl does.
	roots := s.store(credentials.AdminDir).DialTLS().RootCAs
	s.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}}
	t.Cleanup(s.http.CloseIdleConnections)
	return s
}

func (s *secured) open() *secured {
	s.nodes = testcluster.OpenAll(s.t, s.configs)
	return s
}

func (s *secured) dir(name string) string {
	return filepath.Join(s.keys, name)
}

func (s *secured) store(name string) *credentials.Store {
	store, err := credentials.Open(s.dir(name), credentials.Client, nil)
	require.NoError(s.t, err)
	return store
}

func (s *secured) issue(name string, role credentials.Role, prefix string) (token string) {
	_, err := s.authority.IssueToken(s.dir(name), role, prefix, 0)
	require.NoError(s.t, err)
	return s.store(name).Token()
}

// send posts a body, or gets if it is nil, until the answer is definite.
func (s *secured) send(node *cluster.Node, token, path string, body any) (status int, reply []byte) {
	s.t.Helper()
	data, err := json.Marshal(body)
	require.NoError(s.t, err)
	testcluster.WaitFor(s.t, "an answer to "+path, func() bool {
		request, err := http.NewRequest(http.MethodPost, "https://"+node.Address()+path, bytes.NewReader(data))
		require.NoError(s.t, err)
		if body == nil {
			request.Method = http.MethodGet
		}
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Gavel-Forwarded", "true") // It must count for nothing.
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		response, err := s.http.Do(request)
		require.NoError(s.t, err)
		defer response.Body.Close()
		reply, err = io.ReadAll(response.Body)
		require.NoError(s.t, err)
		status = response.StatusCode
		return status != http.StatusServiceUnavailable
	})
	return status, reply
}
