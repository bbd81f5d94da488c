package wire

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// ToConnect turns an error into an RPC's failure, with the reason as its detail and in a header.
func ToConnect(err error) *connect.Error {
	typed := protocol.Typed(err)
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

// fromHTTP reads the failure of a request that is not an RPC.
func fromHTTP(response *http.Response) error {
	reason := gavelv1.ErrorReason(gavelv1.ErrorReason_value[response.Header.Get(ReasonHeader)])
	var body struct{ Message string }
	if reason == 0 || json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&body) != nil {
		return fromConnect(connect.NewError(connect.CodeUnknown, errors.New(response.Status)))
	}
	return protocol.Errorf(reason, "%s", body.Message)
}
