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

// parseXML is stricter than Hadoop, which skips what it does not know: a misspelt <host> would recommission one.
func parseXML(text string) (map[string]time.Duration, error) {
	decoder := xml.NewDecoder(strings.NewReader(text))
	// The text is UTF-8 by now, whatever it declares.
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }

	var timeouts map[string]time.Duration
	err := eachChild(decoder, func(root xml.StartElement) error {
		if timeouts != nil {
			return fmt.Errorf("<%.64s> comes after </hosts>", root.Name.Local)
		}
		if root.Name.Local != "hosts" {
			return fmt.Errorf("the root element is <%.64s>, not <hosts>", root.Name.Local)
		}
		timeouts = map[string]time.Duration{}
		return eachChild(decoder, func(entry xml.StartElement) error {
			if entry.Name.Local != "host" {
				return fmt.Errorf("<hosts> may hold only <host>, not <%.64s>", entry.Name.Local)
			}
			return parseEntry(decoder, timeouts)
		})
	})
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: the XML is malformed or cut short: %.200s", syntax.Line, syntax.Msg)
	}
	if err != nil {
		line, _ := decoder.InputPos()
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	if timeouts == nil {
		return nil, errors.New("it has no <hosts> element: an empty list is written <hosts/>")
	}
	return timeouts, nil
}

// eachChild visits the elements up to the end of the current one, or of the document. visit must consume its element.
func eachChild(decoder *xml.Decoder, visit func(xml.StartElement) error) error {
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return nil // Inside an element it would have been a syntax error.
		}
		if err != nil {
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			if err := visit(token); err != nil {
				return err
			}
		case xml.EndElement:
			return nil
		case xml.CharData:
			if text := bytes.TrimSpace(token); len(text) > 0 {
				return fmt.Errorf("the text %.64q is outside <name> and <timeout>", text)
			}
		}
	}
}

func parseEntry(decoder *xml.Decoder, timeouts map[string]time.Duration) error {
	fields := map[string]string{}
	err := eachChild(decoder, func(start xml.StartElement) error {
		tag := start.Name.Local
		if _, repeated := fields[tag]; repeated || (tag != "name" && tag != "timeout") {
			return fmt.Errorf("unexpected <%.64s>: a <host> holds one <name>, and at most one <timeout>", tag)
		}
		var field struct {
			Text     string     `xml:",chardata"`
			Children []xml.Name `xml:",any"`
		}
		if err := decoder.DecodeElement(&field, &start); err != nil {
			return err
		}
		if len(field.Children) > 0 {
			return fmt.Errorf("<%s> may hold only text", tag)
		}
		fields[tag] = strings.TrimSpace(field.Text)
		return nil
	})
	if err != nil {
		return err
	}

	timeout := DefaultTimeout
	if text, given := fields["timeout"]; given {
		seconds, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return fmt.Errorf("the timeout %.64q is not a whole number of seconds, up to 2147483647", text)
		}
		timeout = max(time.Duration(seconds)*time.Second, Never)
	}
	names := strings.Fields(strings.ReplaceAll(fields["name"], ",", " "))
	if len(names) == 0 {
		return errors.New("a <host> has no <name>, or an empty one")
	}
	for _, name := range names {
		host, err := parseHost(name)
		if err != nil {
			return err
		}
		timeouts[host] = timeout
	}
	return nil
}
