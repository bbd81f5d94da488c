package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
)

func (j *jobCommands) history(ctx context.Context, c *client.Client, to io.Writer, name string) error {
	return j.printHistory(ctx, c, to, &gavelv1.GetHistoryRequest{Job: name})
}

func (h hostCommands) history() *cobra.Command {
	return &cobra.Command{
		Use: "history HOST", Short: "Show a host's notices, releases, losses and reboots", Args: usage(cobra.ExactArgs(1)),
		RunE: func(command *cobra.Command, args []string) error {
			return h.with(command.Context(), func(ctx context.Context, c *client.Client) error {
				return h.printHistory(ctx, c, command.OutOrStdout(), &gavelv1.GetHistoryRequest{Host: args[0]})
			})
		},
	}
}

func (r *remote) printHistory(ctx context.Context, c *client.Client, to io.Writer, request *gavelv1.GetHistoryRequest) error {
	history, err := c.GetHistory(ctx, request)
	if err != nil {
		return err
	} else if r.json {
		return printJSON(to, apiJSON{history})
	}
	var text strings.Builder
	for _, event := range history.GetEvents() {
		fmt.Fprintf(&text, "%s  %s\n", localTime(event.GetAt().AsTime()), indented(event.GetMessage()))
	}
	if dropped := history.GetDropped(); dropped > 0 {
		fmt.Fprintf(&text, "Not kept: %s.\n", count(int(dropped), "older event"))
	} else if len(history.GetEvents()) == 0 {
		text.WriteString("Nothing is recorded.\n")
	}
	_, err = io.WriteString(to, text.String())
	return err
}

// indented keeps the lines of a task's error from looking like events, and escapes its control characters.
func indented(text string) string {
	return strings.ReplaceAll(printable(text), "\n", "\n    | ")
}
