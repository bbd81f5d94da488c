// Package gavelv1 is Gavel's wire API. The .proto files beside this one are its source and its reference.
package gavelv1

// Error returns the code and the message, so that an Error is a Go error.
func (x *Error) Error() string {
	return x.GetCode() + ": " + x.GetMessage()
}
