package fsm

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	firstLevel = 1
	// secondLevel adds histories, MoveOutput, aliases, silent agents and the grace of a job with no driver.
	// firstlevel.go has the rules that it replaced.
	secondLevel = 2
)

// Features is what one version of Gavel can apply. Nothing may go in the log until the level in force has it.
type Features struct {
	Level uint32
	// Since gives the level that introduced each field or enum value that an [Entry] can hold. It leaves out those of the
	// first level, and those nested within a field that it lists.
	Since map[protoreflect.FullName]uint32
}

// Built is this version's features. A change to a rule's outcome needs a new level too, and the rule must check [State.Level].
func Built() Features {
	return Features{Level: secondLevel, Since: map[protoreflect.FullName]uint32{
		"gavel.v1.Call.move_output":                 secondLevel,
		"gavel.v1.Call.report_job":                  secondLevel,
		"gavel.v1.JobSettings.drain_grace":          secondLevel,
		"gavel.v1.ReleaseHostRequest.own_wait_only": secondLevel,
		"gavel.v1.AGENT_STATE_SILENT":               secondLevel,
		"stored.v1.Agent.aliases":                   secondLevel,
	}}
}

// Needs gives the lowest level that supports all of a message, and the field or enum value that needs that level.
func (f Features) Needs(message proto.Message) (level uint32, because protoreflect.FullName) {
	level = firstLevel
	_ = protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
		step := path.Index(-1)
		field := step.Step.FieldDescriptor()
		if field == nil {
			return nil
		}
		names := []protoreflect.FullName{field.FullName()}
		if number, ok := step.Value.Interface().(protoreflect.EnumNumber); ok && field.Enum().Values().ByNumber(number) != nil {
			names = append(names, field.Enum().Values().ByNumber(number).FullName())
		}
		for _, name := range names {
			if f.Since[name] > level {
				level, because = f.Since[name], name
			}
		}
		return nil
	})
	return level, because
}

// Check fails for a state whose level this version lacks. Its replica must then stop.
func (f Features) Check(s *State) error {
	if s.Level() > f.Level {
		return fmt.Errorf("the cluster is at feature level %d, and this version of Gavel has level %d: %w", s.Level(), f.Level, ErrNewer)
	}
	return nil
}

// Level is the feature level in force.
func (s *State) Level() uint32 {
	return max(s.level, firstLevel)
}

// Blank tells whether the cluster has never had a job or a host.
func (s *State) Blank() bool {
	return s.revision == 0
}

// WasRemoved tells whether a server may never be a member again.
func (s *State) WasRemoved(id string) bool {
	return s.removedServers.Contains(id)
}

func (s *State) changeServers(entry *Entry) {
	wasAtFirst := s.atFirstLevel()
	if s.level = max(s.level, entry.GetLevel()); wasAtFirst && !s.atFirstLevel() {
		s.leftFirstLevel()
	}
	for _, id := range entry.GetRemovedServers() {
		if id != "" {
			s.removedServers.Insert(id)
		}
	}
}
