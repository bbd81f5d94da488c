package gossip

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	// AgentPrefix starts an agent's name. No server's name has a slash.
	AgentPrefix = "agent/"
	// ReportInterval is how often an agent repeats its report to each server.
	ReportInterval = time.Second
)

// ServerName is new at each of the server's starts.
func ServerName(server *storedv1.Peer) string {
	return fmt.Sprintf("%s.%d", server.GetId(), server.GetBoot())
}

// Server reads a member's metadata. It returns nil for a member that is not a server.
func (m Member) Server() *storedv1.Peer {
	server := &storedv1.Peer{}
	if strings.HasPrefix(m.Name, AgentPrefix) || proto.Unmarshal(m.Meta, server) != nil || ServerName(server) != m.Name {
		return nil
	}
	return server
}
