package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
)

const memberPollInterval = 200 * time.Millisecond

func newMemberCommand() *cobra.Command {
	command := newGroup("member", "List and remove servers, and transfer leadership")
	command.Long = command.Short + ".\n\nTo add a server, start it with --join on an empty directory. It votes once it has caught up."
	remote := addRemoteFlags(command, 30*time.Second)
	command.AddCommand(newMemberListCommand(remote), &cobra.Command{
		Use:   "remove ID|ADDRESS",
		Short: "Take a server out of the cluster for good, unless that would lose the quorum",
		Args:  usage(cobra.ExactArgs(1)),
		RunE: func(command *cobra.Command, args []string) error {
			return remote.with(command.Context(), func(ctx context.Context, c *client.Client) error {
				id, err := findMember(ctx, c, args[0])
				if err != nil {
					return err
				}
				response, err := c.RemoveMember(ctx, &gavelv1.RemoveMemberRequest{Id: id})
				return remote.report(command, response, err, "Removed %s. If it still runs, it stops by itself.", cell(id))
			})
		},
	}, &cobra.Command{
		Use:   "transfer-leader [ID|ADDRESS]",
		Short: "Transfer leadership to this voter, or to any voter",
		Args:  usage(cobra.MaximumNArgs(1)),
		RunE: func(command *cobra.Command, args []string) error {
			return remote.with(command.Context(), func(ctx context.Context, c *client.Client) (err error) {
				request := &gavelv1.TransferLeaderRequest{}
				if len(args) > 0 {
					if request.Id, err = findMember(ctx, c, args[0]); err != nil {
						return err
					}
				}
				response, err := c.TransferLeader(ctx, request)
				return remote.report(command, response, err, "%s at %s leads.", cell(response.GetLeaderId()), cell(response.GetLeaderAddress()))
			})
		},
	})
	return command
}

// findMember turns an address into a member's id. It returns an id as it is, for the cluster to check.
func findMember(ctx context.Context, c *client.Client, name string) (id string, _ error) {
	if name == "" {
		return "", usagef("the member's name is empty")
	} else if !strings.Contains(name, ":") {
		return name, nil
	}
	list, err := c.ListMembers(ctx, &gavelv1.ListMembersRequest{})
	if err != nil {
		return "", err
	}
	var found []string
	for _, member := range list.GetMembers() {
		if strings.EqualFold(member.GetAddress(), name) {
			found = append(found, member.GetId())
		}
	}
	if len(found) != 1 {
		return "", fmt.Errorf(`%s at %q: give an id from "gavel member list"`, count(len(found), "member"), name)
	}
	return found[0], nil
}

func newMemberListCommand(remote *remote) *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "Show each server's vote, health and version, as the leader sees them", Args: usage(cobra.NoArgs)}
	voters := command.Flags().Int("wait-voters", 0, "first wait until there are `N` voters, all healthy")
	patience := command.Flags().Duration("wait-timeout", 10*time.Minute, "with --wait-voters: how long to wait")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *voters > 0 {
			remote.timeout = *patience
		}
		return remote.with(command.Context(), func(ctx context.Context, c *client.Client) error {
			list, err := awaitVoters(ctx, c, *voters)
			if list == nil {
				return err
			} else if remote.json {
				return cmp.Or(err, printJSON(command.OutOrStdout(), apiJSON{list}))
			}
			return cmp.Or(err, printMembers(command.OutOrStdout(), list))
		})
	}
	return command
}

// awaitVoters waits for that many healthy voters. If it gives up, it returns the last list that it saw along with the error.
func awaitVoters(ctx context.Context, c *client.Client, wanted int) (last *gavelv1.ListMembersResponse, _ error) {
	for ; ; time.Sleep(memberPollInterval) {
		list, err := c.ListMembers(ctx, &gavelv1.ListMembersRequest{Fresh: wanted > 0})
		if err != nil && last != nil && ctx.Err() != nil {
			return last, fmt.Errorf("gave up waiting for %s, all healthy", count(wanted, "voter"))
		} else if err != nil {
			return nil, err
		}
		voters := slices.DeleteFunc(slices.Clone(list.GetMembers()), func(m *gavelv1.MemberHealth) bool { return !m.GetVoter() })
		if last = list; wanted <= 0 || len(voters) == wanted && !slices.ContainsFunc(voters, func(m *gavelv1.MemberHealth) bool { return !m.GetHealthy() }) {
			return list, nil
		}
	}
}

func printMembers(to io.Writer, list *gavelv1.ListMembersResponse) error {
	rows := [][]any{{"ID", "ADDRESS", "ROLE", "VERSION", "LEVEL", "HEALTH"}}
	for _, m := range list.GetMembers() {
		role := "non-voter"
		if m.GetLeader() {
			role = "leader"
		} else if m.GetVoter() {
			role = "voter"
		}
		rows = append(rows, []any{m.GetId(), cmp.Or(m.GetAddress(), "-"), role, cmp.Or(m.GetVersion(), "-"), m.GetLevel(), cmp.Or(m.GetProblem(), "healthy")})
	}
	err := printTable(to, rows)
	fmt.Fprintf(to, "\nThe cluster can survive %s. Feature level %d is in force.\n", count(int(list.GetFailureTolerance()), "more failure"), list.GetClusterLevel())
	return err
}
