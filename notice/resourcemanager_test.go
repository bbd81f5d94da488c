package notice

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const getNodes = "GET /ws/v1/cluster/nodes"

func mockManager(t *testing.T, answer reply) *mock {
	m := newMock(t, withHeader("Accept", "application/json"))
	m.set(getNodes, answer)
	return m
}

// nodes takes entries of the form host=STATE.
func nodes(entries string) reply {
	var list []string
	for port, entry := range strings.Fields(entries) {
		host, state, _ := strings.Cut(entry, "=")
		list = append(list, fmt.Sprintf(`{"id":"%s:%d","nodeHostName":%q,"state":%q}`, host, port, host, state))
	}
	return reply{body: `{"nodes":{"node":[` + strings.Join(list, ",") + `]}}`}
}

func TestEveryNodeState(t *testing.T) {
	m := mockManager(t, nodes("h=SHUTDOWN g=REBOOTED F.=LOST e=DECOMMISSIONED d=DECOMMISSIONING c=UNHEALTHY B=RUNNING a=NEW"))
	leaving, running, err := ReadResourceManager(t.Context(), m.url)
	require.NoError(t, err)
	assert.Equal(t, []Leaving{{"d", Never}, {"e", 0}, {"f", 0}, {"h", 0}}, leaving)
	assert.Equal(t, []string{"a", "b"}, running)
}

func TestHostListedTwiceFollowsItsLiveNode(t *testing.T) {
	m := mockManager(t, nodes(`a=LOST A=RUNNING b=RUNNING b=DECOMMISSIONING c=DECOMMISSIONING c=SHUTDOWN
		d=LOST d=UNHEALTHY e=DECOMMISSIONED e=REBOOTED`))
	leaving, running, err := ReadResourceManager(t.Context(), m.url)
	require.NoError(t, err)
	assert.Equal(t, []Leaving{{"c", Never}, {"e", 0}}, leaving)
	assert.Equal(t, []string{"a", "b"}, running)
}

func TestNodesThatHaveYetToRegisterAreLeftAlone(t *testing.T) {
	m := mockManager(t, reply{body: `{"nodes":{"node":[{"id":"w1:-2","nodeHostName":"w1","state":"LOST"},
		{"id":"w2:-2","nodeHostName":"w2","state":"LOST"},{"id":"w2:8041","nodeHostName":"w2","state":"RUNNING"},
		{"id":"w3:8041","nodeHostName":"w3","state":"LOST"},{"id":"w4:-1","nodeHostName":"w4","state":"DECOMMISSIONED"},
		{"id":"w5:-2","nodeHostName":"w5","state":"NEW"}]}}`})
	listed, err := ReadNodes(t.Context(), m.url)
	require.NoError(t, err)
	assert.Equal(t, Nodes{Leaving: []Leaving{{"w3", 0}}, Running: []string{"w2"}, OnceExcluded: []string{"w4"}}, listed)
}

func TestEmptyNodeLists(t *testing.T) {
	for _, body := range []string{`{"nodes":null}`, `{"nodes":{}}`, `{"nodes":{"node":[]}}`, `{"nodes":{"node":null}}`} {
		leaving, running, err := ReadResourceManager(t.Context(), mockManager(t, reply{body: body}).url)
		require.NoError(t, err, body)
		assert.Empty(t, leaving)
		assert.Empty(t, running)
	}
}

func TestBadNodeListsNameTheCause(t *testing.T) {
	causes := map[reply]string{
		nodes("a=RUNNING b=ASLEEP"):  `unknown state "ASLEEP"`,
		nodes("=RUNNING"):            "no nodeHostName",
		{status: 500}:                "500",
		{status: 307, to: nodesPath}: "307",
	}
	for _, body := range []string{"", "null", "{}", "[]", "<html/>", `{"nodes":[]}`, `{"nodes":{"x1":{}}}`, `{"nodes":{"node":[`, `{"nodes":{}}x`} {
		causes[reply{body: body}] = "not YARN's list"
	}
	for answer, cause := range causes {
		m := mockManager(t, answer)
		leaving, running, err := ReadResourceManager(t.Context(), m.url)
		assert.ErrorContains(t, err, cause)
		assert.ErrorContains(t, err, m.url)
		assert.Nil(t, leaving)
		assert.Nil(t, running)
	}
}

func TestWaysToReachTheActiveManager(t *testing.T) {
	active := mockManager(t, nodes("a=RUNNING"))
	active.set(getNodes+"?user.name=yarn", nodes("a=RUNNING"))
	standby := mockManager(t, reply{status: 307, to: active.url + nodesPath})
	electing := mockManager(t, reply{body: "no active manager yet"})
	down := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer down.Close()

	for _, urls := range [][]string{
		{strings.TrimPrefix(active.url, "http://")},
		{active.url + "/"},
		{active.url + nodesPath + "/"},
		{active.url + nodesPath + "?states=LOST&user.name=yarn"},
		{standby.url},
		{down.URL, electing.url, active.url},
		{active.url, mockManager(t, nodes("b=RUNNING")).url},
	} {
		_, running, err := ReadResourceManager(t.Context(), urls...)
		require.NoError(t, err, urls)
		assert.Equal(t, []string{"a"}, running, urls)
	}

	_, _, err := ReadResourceManager(t.Context(), down.URL, electing.url)
	assert.ErrorContains(t, err, down.URL)
	assert.ErrorContains(t, err, electing.url)
	_, _, err = ReadResourceManager(t.Context(), active.url, "")
	assert.ErrorContains(t, err, "not an address")
	_, _, err = ReadResourceManager(t.Context())
	assert.ErrorContains(t, err, "no ResourceManager address")
}
