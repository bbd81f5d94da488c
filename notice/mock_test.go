package notice

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

type reply struct {
	status int // 0 is 200.
	body   string
	to     string
}

// mock is a server on loopback. It answers by "METHOD /path?query", and with 404 if it has no reply.
type mock struct {
	url string

	mu       sync.Mutex
	replies  map[string]reply
	requests []string
}

// newMock serves the requests that admit accepts, and gives the rest a 401. admit runs under the mock's lock.
func newMock(t *testing.T, admit func(m *mock, r *http.Request) bool) *mock {
	m := &mock{replies: map[string]reply{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		request := r.Method + " " + r.RequestURI
		m.requests = append(m.requests, request)
		answer, found := m.replies[request]
		if !admit(m, r) {
			answer = reply{status: http.StatusUnauthorized}
		} else if !found {
			answer = reply{status: http.StatusNotFound}
		}
		if answer.to != "" {
			w.Header().Set("Location", answer.to)
		}
		w.WriteHeader(cmp.Or(answer.status, http.StatusOK))
		fmt.Fprint(w, answer.body)
	}))
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func withHeader(name, value string) func(*mock, *http.Request) bool {
	return func(_ *mock, r *http.Request) bool { return r.Header.Get(name) == value }
}

func (m *mock) set(request string, answer reply) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replies[request] = answer
}

func (m *mock) seen() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.requests)
}

func (m *mock) source(t *testing.T, cloud func(string) (Source, error)) Source {
	t.Helper()
	require.NotEmpty(t, m.url, "an empty address is the real one")
	source, err := cloud(m.url)
	require.NoError(t, err)
	return source
}

func requireNotice(t *testing.T, source Source) Notice {
	t.Helper()
	notice, err := source.Poll(t.Context())
	require.NoError(t, err)
	require.NotNil(t, notice)
	return *notice
}

func requireNoNotice(t *testing.T, source Source) {
	t.Helper()
	notice, err := source.Poll(t.Context())
	require.NoError(t, err)
	require.Nil(t, notice)
}

func requireUnclear(t *testing.T, source Source, cause string) {
	t.Helper()
	notice, err := source.Poll(t.Context())
	require.ErrorContains(t, err, cause)
	require.Nil(t, notice)
}
