package cluster_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/testcluster"
)

// allowed lists who may call, besides admin: r is read, a is agent, d is any driver, and p is a driver with the prefix "etl/".
var rights = []struct{ method, body, allowed string }{
	{"GetStatus", `{}`, "radp"},
	{"GetStatus", `{"hashState":true}`, ""},
	{"GetStatus", `{"agents":["agent/a"]}`, ""},
	{"ListMembers", `{}`, "r"},
	{"RemoveMember", `{"id":"nobody"}`, ""},
	{"TransferLeader", `{"id":"nobody"}`, ""},
	{"ListJobs", `{}`, "rd"},
	{"ListJobs", `{"prefix":"etl"}`, "rd"},
	{"ListJobs", `{"prefix":"etl/"}`, "rdp"},
	{"ListHosts", `{}`, "radp"},
	{"GetHistory", `{"host":"h"}`, "radp"},
	{"GetHistory", `{JOB}`, "rdp"},
	{"DecommissionHost", `{"host":"h"}`, "a"},
	{"RecommissionHost", `{"host":"h"}`, "a"},
	{"ExcludeHost", `{"host":"h"}`, ""},
	{"IncludeHost", `{"host":"h"}`, ""},

	// JOB is tried inside the prefix and outside it, where p is refused.
	{"ListHosts", `{JOB}`, "rdp"},
	{"GetJob", `{JOB}`, "rdp"},
	{"ListStages", `{JOB}`, "rdp"},
	{"GetStage", `{JOB,"stage":"s"}`, "rdp"},
	{"GetStageMap", `{JOB,"stage":"s"}`, "rdp"},
	{"AcquireJob", `{JOB,"driver":"d","ttl":"3600s"}`, "dp"},
	{"RenewJob", `{JOB}`, "dp"},
	{"AttendJob", `{JOB}`, "dp"},
	{"ReleaseJob", `{JOB}`, "dp"},
	{"FinishJob", `{JOB,"outcome":"OUTCOME_FAILED"}`, "dp"},
	{"DeleteJob", `{JOB,"runId":1}`, "dp"},
	{"StartStage", `{JOB,"stage":"s"}`, "dp"},
	{"CanCommit", `{JOB,"stage":"s","attempt":{}}`, "dp"},
	{"Commit", `{JOB,"stage":"s","attempt":{}}`, "dp"},
	{"TaskCompleted", `{JOB,"stage":"s","attempt":{},"reason":"REASON_FAILED"}`, "dp"},
	{"DiscardOutput", `{JOB,"stage":"s","attempt":{}}`, "dp"},
	{"MoveOutput", `{JOB,"stage":"s","original":{},"attempt":{"number":1}}`, "dp"},
	{"ReportJob", `{JOB,"sequence":1}`, "dp"},
	{"SealStage", `{JOB,"stage":"s"}`, "dp"},
	{"EndStage", `{JOB,"stage":"s"}`, "dp"},
	{"AbortStage", `{JOB,"stage":"s"}`, "dp"},
	{"ReleaseHost", `{JOB,"host":"h"}`, "dp"},
	{"ExcludeHost", `{JOB,"host":"h"}`, "dp"},
	{"IncludeHost", `{JOB,"host":"h"}`, "dp"},
	{"ReportFetchFailure", `{JOB,"stage":"s","sourceStage":"m","attempt":{}}`, "dp"},
}

type attempt struct {
	service, method string
	body            json.RawMessage
	allowed         string
}

// everyAttempt fails unless rights has every method of the schema.
func everyAttempt(t *testing.T) (attempts []attempt) {
	for _, file := range []protoreflect.FileDescriptor{gavelv1.File_gavel_v1_coordinator_proto, gavelv1.File_gavel_v1_cluster_proto} {
		service := file.Services().Get(0)
		for i := range service.Methods().Len() {
			method, before := string(service.Methods().Get(i).Name()), len(attempts)
			for _, right := range rights {
				add := func(job, allowed string) {
					attempts = append(attempts, attempt{string(service.FullName()), method, []byte(strings.Replace(right.body, "JOB", `"job":"`+job+`"`, 1)), allowed})
				}
				if right.method != method {
					continue
				} else if add("etl/x", right.allowed); strings.Contains(right.body, "JOB") {
					add("etl2/x", strings.ReplaceAll(right.allowed, "p", ""))
				}
			}
			require.True(t, len(attempts) > before || method == "Batch", "%s is not in the table", method)
		}
	}
	return attempts
}

func TestEachRoleIsRefusedAllThatItShouldBe(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 3).open()
	tokens := map[string]string{
		"r": s.issue("r", credentials.RoleRead, ""), "a": s.issue("a", credentials.RoleAgent, ""), "admin": s.store(credentials.AdminDir).Token(),
		"d": s.issue("d", credentials.RoleDriver, ""), "p": s.issue("p", credentials.RoleDriver, "etl/"),
	}
	leader := testcluster.Leader(t, s.nodes)
	try := func(role string, a attempt, allowed bool) {
		for _, node := range []int{leader, (leader + 1) % 3} {
			status, reply := s.send(s.nodes[node], tokens[role], "/"+a.service+"/"+a.method, a.body)
			require.Equal(t, !allowed, status == http.StatusForbidden, "%s: %s %s gave %s", role, a.method, a.body, reply)
			require.NotContains(t, string(reply), "invalid_argument")
			if a.service == "gavel.v1.ClusterService" {
				continue
			}
			// An allowed call in the same batch must not let a forbidden one through.
			call := map[string]any{strings.ToLower(a.method[:1]) + a.method[1:]: a.body}
			_, reply = s.send(s.nodes[node], tokens[role], "/"+a.service+"/Batch", map[string]any{"calls": []any{json.RawMessage(`{"listHosts":{}}`), call}})
			var batch struct {
				Results []struct{ Error struct{ Code string } }
			}
			require.NoError(t, json.Unmarshal(reply, &batch))
			require.Empty(t, batch.Results[0].Error.Code)
			require.Equal(t, !allowed, batch.Results[1].Error.Code == "permission_denied", "%s in a batch: %s %s gave %s", role, a.method, a.body, reply)
		}
	}
	for _, allowed := range []bool{false, true} {
		for role := range tokens {
			for _, a := range everyAttempt(t) {
				if allowed == (role == "admin" || strings.Contains(a.allowed, role)) {
					try(role, a, allowed)
				}
			}
		}
		jobs, err := s.nodes[0].Client().ListAllJobs(testcluster.Context(t), "")
		require.NoError(t, err)
		hosts, err := s.nodes[0].Client().ListHosts(testcluster.Context(t), &gavelv1.ListHostsRequest{})
		require.NoError(t, err)
		require.Equal(t, allowed, len(jobs) > 0, "only allowed calls have an effect")
		require.Equal(t, allowed, len(hosts.GetHosts()) > 0)
	}
}

func TestPagesNeedTheirRoles(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 2)
	s.configs[0].Profiler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	s.open()
	tokens := map[credentials.Role]string{}
	for _, role := range credentials.Roles() {
		tokens[role] = s.issue("a "+string(role), role, "")
	}
	for path, roles := range map[string][]credentials.Role{"/metrics": {"read", "admin"}, "/snapshot": {"admin"}, "/debug/pprof/heap": {"admin"}} {
		status, _ := s.send(s.nodes[0], "", path, nil)
		require.Equal(t, http.StatusUnauthorized, status, path)
		for role, token := range tokens {
			status, _ := s.send(s.nodes[0], token, path, nil)
			require.Equal(t, map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[slices.Contains(roles, role)], status, "%s for %s", path, role)
		}
	}
	for _, path := range []string{"/", "/livez", "/readyz"} {
		status, _ := s.send(s.nodes[0], "", path, nil)
		require.Equal(t, http.StatusOK, status, path)
	}
	status, _ := s.send(s.nodes[1], tokens["admin"], "/debug/pprof/heap", nil)
	require.Equal(t, http.StatusNotFound, status, "profiles are off unless asked for")
}

func TestBadTokensAreRefusedOnEveryMethod(t *testing.T) {
	t.Parallel()
	s := newSecured(t, 1).open()
	reader, revoked := s.issue("reader", credentials.RoleRead, ""), s.issue("revoked", credentials.RoleAdmin, "")
	_, err := s.authority.IssueToken(s.dir("expired"), credentials.RoleAdmin, "", -time.Hour)
	require.NoError(t, err)
	encode, parts := base64.RawURLEncoding.EncodeToString, strings.Split(reader, ".")
	asAdmin := encode([]byte(`{"jti":"x","role":"admin"}`))

	status, _ := s.send(s.nodes[0], revoked, "/metrics", nil)
	require.Equal(t, http.StatusOK, status)
	grant, err := credentials.ReadGrant(s.dir("revoked"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(s.dir("server/revoked"), fmt.Appendln(nil, grant.ID), 0o600))
	testcluster.WaitFor(t, "the revocation", func() bool {
		status, _ := s.send(s.nodes[0], revoked, "/metrics", nil)
		return status != http.StatusOK
	})

	for token, why := range map[string]string{
		"": "send a token", "garbage": "not one of", revoked: "was revoked", s.store("expired").Token(): "expired at",
		newSecured(t, 1).store(credentials.AdminDir).Token():   "not one of",
		parts[0] + "." + asAdmin + "." + parts[2]:              "not one of",
		encode([]byte(`{"alg":"none"}`)) + "." + asAdmin + ".": "not one of",
	} {
		for _, a := range append(everyAttempt(t), attempt{service: "gavel.v1.CoordinatorService", method: "Batch", body: []byte("{}")}) {
			status, reply := s.send(s.nodes[0], token, "/"+a.service+"/"+a.method, a.body)
			require.Equal(t, http.StatusUnauthorized, status, a.method)
			require.Contains(t, string(reply), why)
		}
	}
}
