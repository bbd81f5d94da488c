package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// Errorf makes an error whose code follows from its reason.
func Errorf(reason gavelv1.ErrorReason, format string, args ...any) *gavelv1.Error {
	return &gavelv1.Error{Code: codeOf(reason).String(), Reason: reason, Message: strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

func codeOf(reason gavelv1.ErrorReason) connect.Code {
	switch reason {
	case gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST,
		gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED,
		gavelv1.ErrorReason_ERROR_REASON_PARTITION_OUT_OF_RANGE:
		return connect.CodeInvalidArgument
	case gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND,
		gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND,
		gavelv1.ErrorReason_ERROR_REASON_MEMBER_NOT_FOUND:
		return connect.CodeNotFound
	case gavelv1.ErrorReason_ERROR_REASON_UNAUTHENTICATED:
		return connect.CodeUnauthenticated
	case gavelv1.ErrorReason_ERROR_REASON_PERMISSION_DENIED:
		return connect.CodePermissionDenied
	case gavelv1.ErrorReason_ERROR_REASON_QUOTA_EXCEEDED:
		return connect.CodeResourceExhausted
	case gavelv1.ErrorReason_ERROR_REASON_NO_LEADER,
		gavelv1.ErrorReason_ERROR_REASON_NOT_LEADER,
		gavelv1.ErrorReason_ERROR_REASON_OVERLOADED,
		gavelv1.ErrorReason_ERROR_REASON_WRONG_CLUSTER:
		return connect.CodeUnavailable
	default:
		return connect.CodeFailedPrecondition
	}
}

// Refusal returns the definite answer inside err. It returns nil for every error that leaves the outcome unknown.
func Refusal(err error) *gavelv1.Error {
	if typed, ok := errors.AsType[*gavelv1.Error](err); ok && typed.GetCode() != connect.CodeUnavailable.String() {
		return typed
	}
	return nil
}

// ReasonOf gives the reason inside err, refusal or not.
func ReasonOf(err error) gavelv1.ErrorReason {
	typed, _ := errors.AsType[*gavelv1.Error](err)
	return typed.GetReason()
}

// Typed is an error as a caller gets it. One with no reason becomes "unavailable", since nothing is known of the outcome.
func Typed(err error) *gavelv1.Error {
	if typed, ok := errors.AsType[*gavelv1.Error](err); ok {
		return typed
	}
	return Errorf(gavelv1.ErrorReason_ERROR_REASON_NO_LEADER, "%v", err)
}

// ToConnect turns an error into an RPC's failure, with the reason as its detail and in a header.
func ToConnect(err error) *connect.Error {
	typed := Typed(err)
	code := connect.CodeUnknown
	_ = code.UnmarshalText([]byte(typed.GetCode())) // Leaves "unknown" for a code that Connect does not have.
	failure := connect.NewError(code, errors.New(typed.GetMessage()))
	failure.Meta().Set(ReasonHeader, typed.GetReason().String())
	if detail, err := connect.NewErrorDetail(typed); err == nil {
		failure.AddDetail(detail)
	}
	return failure
}

// fromConnect undoes ToConnect. Other errors pass unchanged.
func fromConnect(err error) error {
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return err
	}
	for _, detail := range failure.Details() {
		value, _ := detail.Value() // A detail of another type is skipped.
		if typed, ok := value.(*gavelv1.Error); ok {
			return typed
		}
	}
	if failure.Message() == "400 Bad Request" {
		return errors.New("it answers 400 Bad Request, as a secured server does to a caller without credentials")
	}
	return failure.Unwrap()
}

// fromHTTP reads the failure of a request that is no RPC.
func fromHTTP(response *http.Response) error {
	reason := gavelv1.ErrorReason(gavelv1.ErrorReason_value[response.Header.Get(ReasonHeader)])
	var body struct{ Message string }
	if reason == 0 || json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&body) != nil {
		return fromConnect(connect.NewError(connect.CodeUnknown, errors.New(response.Status)))
	}
	return Errorf(reason, "%s", body.Message)
}
