package s3test

import (
	"fmt"
	"slices"
	"strings"
)

// Settings say what a Proxy adds. The zero value adds only the precedence rule.
type Settings struct {
	// DelayMillis passes before each request is forwarded.
	DelayMillis int `json:"delayMs"`
	// Rules are tried in order. A request that one of them fires on is not shown to the rest.
	Rules []Rule `json:"rules"`
	// IgnoreIfNoneMatch drops that condition from puts and Completes.
	IgnoreIfNoneMatch bool `json:"ignoreIfNoneMatch"`
	// IgnoreDeleteIfMatch drops If-Match from deletes, and the ETags from batch deletes.
	IgnoreDeleteIfMatch bool `json:"ignoreDeleteIfMatch"`
	// NoPrecedence turns off AWS's rule that a write or delete beats an upload that began before it.
	NoPrecedence bool `json:"noPrecedence"`
	// HideEmptyDirs lists directories as AWS does, at the cost of a request for each.
	HideEmptyDirs bool `json:"hideEmptyDirs"`
}

// Fault is a way for a request to go wrong.
type Fault string

const (
	// Throttle answers 503 SlowDown.
	Throttle Fault = "throttle"
	// InternalError answers 500 InternalError.
	InternalError Fault = "error"
	// Conflict answers 409 ConditionalRequestConflict.
	Conflict Fault = "conflict"
	// LoseReply forwards the request, and then drops the connection.
	LoseReply Fault = "lose-reply"
	// ErrorIn200 answers a Complete with status 200 and an error in the body, without forwarding it.
	ErrorIn200 Fault = "error-in-200"
	// Expire aborts an upload just before its Complete is forwarded, as a lifecycle rule would.
	Expire Fault = "expire"
)

func (f Fault) onlyOnComplete() bool { return f == ErrorIn200 || f == Expire }

// Rule adds a fault to the requests that it matches.
type Rule struct {
	Fault Fault `json:"fault"`
	// Operation is as in Request. Empty matches every operation that the fault applies to.
	Operation string `json:"operation"`
	// Key must be a substring of the request's key, or of any key in a batch delete.
	Key string `json:"key"`
	// Every makes the rule fire only on each Nth match. Zero means each match.
	Every int `json:"every"`
	// Times is how often the rule fires. Zero means no limit.
	Times int `json:"times"`
}

// validate refuses a rule that could never fire, since a test with it would pass for no reason.
func (r Rule) validate() error {
	switch {
	case !slices.Contains([]Fault{Throttle, InternalError, Conflict, LoseReply, ErrorIn200, Expire}, r.Fault):
		return fmt.Errorf("unknown fault %q", r.Fault)
	case r.Operation != "" && !slices.ContainsFunc(routes, func(route route) bool { return route.operation == r.Operation }):
		return fmt.Errorf("unknown operation %q", r.Operation)
	case r.Fault.onlyOnComplete() && r.Operation != "" && r.Operation != opComplete:
		return fmt.Errorf("the fault %q applies only to %s", r.Fault, opComplete)
	case r.Every < 0 || r.Times < 0:
		return fmt.Errorf("the fault %q has a negative count", r.Fault)
	}
	return nil
}

func (r Rule) matches(c *call) bool {
	return (r.Operation == "" || r.Operation == c.Operation) &&
		(!r.Fault.onlyOnComplete() || c.Operation == opComplete) &&
		slices.ContainsFunc(c.keys, func(key string) bool { return strings.Contains(key, r.Key) })
}

// firesOn takes the number of a match, from 1.
func (r Rule) firesOn(match int) bool {
	every := max(r.Every, 1)
	return match%every == 0 && (r.Times == 0 || match/every <= r.Times)
}
