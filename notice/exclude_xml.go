package notice

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// maxDepth is far more than a list of hosts needs. It bounds what the search of a document costs.
const maxDepth = 32

type element struct {
	tag      string
	line     int
	children []*element
	// text includes that of the children.
	text strings.Builder
}

// parseXML takes every <host> at any depth, and its first <name> and <timeout>, as Hadoop does. It lists every other
// element as skipped, since a misspelt <host> tag would put that host back to work.
func (e *excludeEntries) parseXML(text string) error {
	root, err := parseDocument(text)
	if err != nil {
		return err
	}
	if root.tag != "hosts" {
		e.skip(root.line, fmt.Sprintf("the root element is <%.64s>, not <hosts>", root.tag))
	}
	used := map[*element]bool{}
	for _, found := range root.descendants(nil) {
		if found.tag == "host" {
			name, timeout := found.first("name"), found.first("timeout")
			used[name], used[timeout] = true, true
			if err := e.addHost(found, name, timeout); err != nil {
				return err
			}
		} else if !used[found] {
			e.skip(found.line, fmt.Sprintf("YARN does not read this <%.64s>", found.tag))
		}
	}
	return nil
}

func (e *excludeEntries) addHost(host, name, timeoutElement *element) error {
	timeout := DefaultTimeout
	if timeoutElement != nil {
		// Hadoop refuses the whole file for this.
		text := strings.TrimSpace(timeoutElement.text.String())
		seconds, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return fmt.Errorf("line %d: the timeout %.64q is not a whole number of seconds, up to 2147483647", timeoutElement.line, text)
		}
		timeout = max(time.Duration(seconds)*time.Second, Never)
	}
	named := false
	if name != nil {
		for word := range strings.FieldsFuncSeq(name.text.String(), func(r rune) bool { return r == ',' || r == '\n' }) {
			if word = strings.TrimSpace(word); word != "" {
				e.add(name.line, word, timeout)
				named = true
			}
		}
	}
	if !named {
		e.skip(host.line, "a <host> has no <name>, or an empty one")
	}
	return nil
}

// descendants appends them in the document's order.
func (e *element) descendants(to []*element) []*element {
	for _, child := range e.children {
		to = child.descendants(append(to, child))
	}
	return to
}

func (e *element) first(tag string) *element {
	for _, found := range e.descendants(nil) {
		if found.tag == tag {
			return found
		}
	}
	return nil
}

func parseDocument(text string) (*element, error) {
	decoder := xml.NewDecoder(strings.NewReader(text))
	// The text is UTF-8 by now, whatever it declares.
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
	var root *element
	var open []*element
	for {
		token, err := decoder.Token()
		line, _ := decoder.InputPos()
		if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: the XML is malformed or cut short: %.200s", syntax.Line, syntax.Msg)
		} else if errors.Is(err, io.EOF) && root == nil {
			return nil, errors.New("it has no <hosts> element: an empty list is written <hosts/>")
		} else if errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		switch token := token.(type) {
		case xml.StartElement:
			started := &element{tag: token.Name.Local, line: line}
			switch {
			case root == nil:
				root = started
			case len(open) == 0:
				return nil, fmt.Errorf("line %d: <%.64s> comes after </%.64s>", line, started.tag, root.tag)
			case len(open) == maxDepth:
				return nil, fmt.Errorf("line %d: elements are nested more than %d deep", line, maxDepth)
			default:
				parent := open[len(open)-1]
				parent.children = append(parent.children, started)
			}
			open = append(open, started)
		case xml.EndElement:
			open = open[:len(open)-1]
		case xml.CharData:
			if stray := bytes.TrimSpace(token); len(open) == 0 && len(stray) > 0 {
				return nil, fmt.Errorf("line %d: the text %.64q is outside <hosts>", line, stray)
			}
			for _, around := range open {
				around.text.Write(token)
			}
		}
	}
}
