package notice

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errChanged = errors.New("it is still being written")

// textFile is what a file held at one moment.
type textFile struct {
	info fs.FileInfo
	// text is UTF-8, with \n for every kind of line end. Bytes of other encodings become U+FFFD, which does no harm in a
	// comment and is refused in a name.
	text string
}

func readText(path string, maxBytes int64) (textFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return textFile{}, withoutPath(err)
	}
	if !info.Mode().IsRegular() {
		return textFile{}, errors.New("it is not a regular file") // Opening a pipe could block for ever.
	}
	file, err := os.Open(path)
	if err != nil {
		return textFile{}, withoutPath(err)
	}
	defer file.Close()
	data, err := readAtMost(file, maxBytes)
	if err != nil {
		return textFile{}, withoutPath(err)
	}
	after, err := file.Stat()
	if err != nil {
		return textFile{}, withoutPath(err)
	}
	if !sameVersion(info, after) {
		return textFile{}, errChanged
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	if err != nil {
		return textFile{}, err
	}
	if strings.ContainsRune(text, 0) {
		return textFile{}, errors.New("it has NUL bytes: it is damaged, or UTF-16 with no byte-order mark")
	}
	return textFile{info: info, text: strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)}, nil
}

func sameVersion(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// withoutPath is for callers that name the file themselves.
func withoutPath(err error) error {
	if wrapper, ok := errors.AsType[*fs.PathError](err); ok {
		return wrapper.Err
	}
	return err
}
