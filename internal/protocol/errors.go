package protocol

import (
	"errors"
	"fmt"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// unavailable is the code of every error that leaves the outcome unknown.
const unavailable = "unavailable"

// Errorf makes an error whose code follows from its reason.
func Errorf(reason gavelv1.ErrorReason, format string, args ...any) *gavelv1.Error {
	return &gavelv1.Error{Code: codeOf(reason), Reason: reason, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

// codeOf gives gRPC's code, as Connect spells it.
func codeOf(reason gavelv1.ErrorReason) string {
	switch reason {
	case gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST,
		gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED,
		gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE:
		return "invalid_argument"
	case gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND,
		gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND,
		gavelv1.ErrorReason_ERROR_REASON_HOST_NOT_FOUND,
		gavelv1.ErrorReason_ERROR_REASON_MEMBER_NOT_FOUND:
		return "not_found"
	case gavelv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED:
		return "unauthenticated"
	case gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED:
		return "permission_denied"
	case gavelv1.ErrorReason_ERROR_REASON_QUOTA_EXCEEDED:
		return "resource_exhausted"
	case gavelv1.ErrorReason_ERROR_REASON_NO_LEADER,
		gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER,
		gavelv1.ErrorReason_ERROR_REASON_OVERLOADED,
		gavelv1.ErrorReason_ERROR_REASON_WRONG_CLUSTER:
		return unavailable
	default:
		return "failed_precondition"
	}
}

// Refusal returns the definite answer inside err. It returns nil for every error that leaves the outcome unknown.
func Refusal(err error) *gavelv1.Error {
	if typed, ok := errors.AsType[*gavelv1.Error](err); ok && typed.GetCode() != unavailable {
		return typed
	}
	return nil
}

// ReasonOf gives the reason inside err, refusal or not.
func ReasonOf(err error) gavelv1.ErrorReason {
	typed, _ := errors.AsType[*gavelv1.Error](err)
	return typed.GetReason()
}

// Typed converts an error to the form that a caller gets. An error with no reason becomes "unavailable", since nothing
// is known of the outcome.
func Typed(err error) *gavelv1.Error {
	if typed, ok := errors.AsType[*gavelv1.Error](err); ok {
		return typed
	}
	return Errorf(gavelv1.ErrorReason_ERROR_REASON_NO_LEADER, "%v", err)
}
