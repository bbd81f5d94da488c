package transport

import (
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/credentials"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/internal/wire"
)

// caller is who sent a request. The first server that a request reaches checks the caller, and forwards the request
// under the server's own certificate.
type caller struct {
	role      credentials.Role
	prefix    string
	forwarded bool
}

// owner is the program that embeds the node, another server, or anyone at all if there are no credentials.
func owner() caller {
	return caller{role: credentials.RoleAdmin}
}

func authenticate(store *credentials.Store, request *http.Request) (caller, *gavelv1.Error) {
	if store == nil || credentials.IsServer(request.TLS) {
		return caller{role: credentials.RoleAdmin, forwarded: request.Header.Get(wire.ForwardedHeader) != ""}, nil
	}
	scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller{}, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED, `this cluster is secured: send a token, as "Authorization: Bearer TOKEN"`)
	}
	grant, err := store.Verify(strings.TrimSpace(token))
	if err != nil {
		return caller{}, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED, "%v", err)
	}
	return caller{role: grant.Role, prefix: grant.Prefix}, nil
}

func (c caller) checkCall(call *gavelv1.Call) *gavelv1.Error {
	if err := fsm.Validate(call); err != nil || c.role == credentials.RoleAdmin {
		return err
	} else if r := call.GetCommit(); r != nil { // Too frequent for reflection.
		return c.requireForJob(r.GetJob(), "Commit", credentials.RoleDriver)
	}
	return c.check(protocol.Unwrap(call))
}

// check is the table of roles. A method that it does not name is for administrators.
func (c caller) check(request proto.Message) *gavelv1.Error {
	const read, agent, driver = credentials.RoleRead, credentials.RoleAgent, credentials.RoleDriver
	method := nameOf(request)
	switch r := request.(type) {
	case *gavelv1.GetStatusRequest:
		if r.GetHashState() {
			return c.require("hash the state")
		} else if len(r.GetAgents()) > 0 {
			return c.require("ask about agents")
		}
		return c.require(method, read, agent, driver)
	case *gavelv1.ListMembersRequest:
		return c.require(method, read)
	case *gavelv1.ListJobsRequest:
		if !strings.HasPrefix(r.GetPrefix(), c.prefix) {
			return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED, "this token is only for jobs whose names start with %q: list with that prefix", c.prefix)
		}
		return c.require(method, read, driver)
	case *gavelv1.GetJobRequest, *gavelv1.ListStagesRequest, *gavelv1.GetStageRequest, *gavelv1.GetStageMapRequest:
		return c.requireForJob(jobOf(r), method, read, driver)
	case *gavelv1.ListHostsRequest, *gavelv1.GetHistoryRequest:
		if jobOf(r) == "" {
			return c.require(method, read, agent, driver)
		}
		return c.requireForJob(jobOf(r), method+" for a job", read, driver)
	case *gavelv1.DecommissionHostRequest, *gavelv1.RecommissionHostRequest:
		return c.require(method, agent)
	case *gavelv1.ExcludeHostRequest, *gavelv1.IncludeHostRequest:
		if jobOf(r) == "" {
			return c.require(method + " for every job")
		}
		return c.requireForJob(jobOf(r), method, driver)
	case *gavelv1.AcquireJobRequest, *gavelv1.RenewJobRequest, *gavelv1.AttendJobRequest, *gavelv1.ReleaseJobRequest, *gavelv1.FinishJobRequest,
		*gavelv1.DeleteJobRequest, *gavelv1.StartStageRequest, *gavelv1.CanCommitRequest, *gavelv1.TaskCompletedRequest, *gavelv1.DiscardOutputRequest,
		*gavelv1.SealStageRequest, *gavelv1.EndStageRequest, *gavelv1.AbortStageRequest, *gavelv1.ReleaseHostRequest, *gavelv1.ReportFetchFailureRequest,
		*gavelv1.MoveOutputRequest, *gavelv1.ReportJobRequest:
		return c.requireForJob(jobOf(r), method, driver)
	}
	return c.require(method)
}

func jobOf(request proto.Message) string {
	return request.(interface{ GetJob() string }).GetJob()
}

// require allows an administrator, and the given roles.
func (c caller) require(what string, roles ...credentials.Role) *gavelv1.Error {
	if c.role == credentials.RoleAdmin || slices.Contains(roles, c.role) {
		return nil
	}
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED, "the role %q does not allow this: %s", c.role, what)
}

func (c caller) requireForJob(job, what string, roles ...credentials.Role) *gavelv1.Error {
	if err := c.require(what, roles...); err != nil || strings.HasPrefix(job, c.prefix) {
		return err
	}
	return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED, "this token is only for jobs whose names start with %q, and %q does not", c.prefix, job)
}
