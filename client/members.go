package client

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// ListMembers gives the leader's view of the members.
func (c *Client) ListMembers(ctx context.Context, r *gavelv1.ListMembersRequest) (*gavelv1.ListMembersResponse, error) {
	return manage[*gavelv1.ListMembersResponse](ctx, c, r)
}

// RemoveMember takes a server out of the cluster for good, unless that would lose the quorum.
func (c *Client) RemoveMember(ctx context.Context, r *gavelv1.RemoveMemberRequest) (*gavelv1.RemoveMemberResponse, error) {
	return manage[*gavelv1.RemoveMemberResponse](ctx, c, r)
}

// TransferLeader has the leader hand over to a voter that has caught up. It does so once, however often it is retried.
func (c *Client) TransferLeader(ctx context.Context, r *gavelv1.TransferLeaderRequest) (*gavelv1.TransferLeaderResponse, error) {
	if r.GetId() == "" && r.GetFromId() == "" {
		list, err := c.ListMembers(ctx, &gavelv1.ListMembersRequest{})
		if err != nil {
			return nil, err
		}
		for _, member := range list.GetMembers() {
			if member.GetLeader() {
				r = &gavelv1.TransferLeaderRequest{FromId: member.GetId()}
			}
		}
	}
	return manage[*gavelv1.TransferLeaderResponse](ctx, c, r)
}

func manage[Response proto.Message](ctx context.Context, c *Client, request proto.Message) (none Response, _ error) {
	if err := c.canOperate(); err != nil {
		return none, err
	}
	return retry(ctx, c, func() (Response, error) {
		ctx, done := c.untilClosed(ctx)
		defer done()
		message, err := c.operator.Manage(ctx, request)
		response, ok := message.(Response)
		if err == nil && !ok {
			err = errors.New("the reply is not to this call")
		}
		return response, err
	})
}

func (c *Client) canOperate() error {
	if c.operator == nil {
		return errors.ErrUnsupported
	}
	return context.Cause(c.life)
}
