package notice

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const (
	plainSample = "# rack 4\nc a.example\t10.0.0.7 #d e\n\nb_1\nc\nfd00::1\n"
	xmlSample   = `<?xml version="1.0"?>
<!-- rack 4 -->
<hosts>
  <host><name>b, a.example,c</name><timeout>120</timeout></host>
  <host><name>c</name></host>
  <!-- <host><name>x</name></host> -->
  <host><timeout>-5</timeout><name>d</name></host>
  <host><name>e</name><timeout>0</timeout></host>
</hosts>`
)

var (
	plainHosts = []Leaving{{"10.0.0.7", time.Hour}, {"a.example", time.Hour}, {"b_1", time.Hour}, {"c", time.Hour}, {"fd00::1", time.Hour}}
	xmlHosts   = []Leaving{{"a.example", 2 * time.Minute}, {"b", 2 * time.Minute}, {"c", time.Hour}, {"d", Never}, {"e", 0}}
)

func readSaved(t *testing.T, name, content string) ([]Leaving, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	save(t, path, content, time.Minute)
	return ReadExcludeFile(t.Context(), path)
}

func TestExcludeFilesAsPeopleSaveThem(t *testing.T) {
	replace := func(pairs ...string) func(string) string { return strings.NewReplacer(pairs...).Replace }
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(replace("?>", ` encoding="UTF-16"?>`)(text))
			require.NoError(t, err)
			return text
		}
	}
	for name, change := range map[string]func(string) string{
		"clean":         replace(),
		"CRLF":          replace("\n", "\r\n"),
		"CR":            replace("\n", "\r"),
		"blank lines":   replace("\n", " \n\n\t"),
		"no last break": strings.TrimSpace,
		"UTF-8 mark":    func(text string) string { return "\ufeff" + text },
		"UTF-16LE":      utf16(unicode.LittleEndian),
		"UTF-16BE":      utf16(unicode.BigEndian),
		"Latin-1":       replace("rack", "all\xe9e", "?>", ` encoding="ISO-8859-1"?>`),
		"upper case":    replace("a.example", "A.EXAMPLE."),
		"padded":        replace("120", " 0120\n"),
	} {
		t.Run(name, func(t *testing.T) {
			leaving, err := readSaved(t, "exclude", change(plainSample))
			require.NoError(t, err)
			assert.Equal(t, plainHosts, leaving)
			leaving, err = readSaved(t, "exclude.XML", change(xmlSample))
			require.NoError(t, err)
			assert.Equal(t, xmlHosts, leaving)
		})
	}
}

func TestEmptyExcludeLists(t *testing.T) {
	for name, content := range map[string]string{"empty": "", "comment": "# none\n", "empty.xml": "<hosts/>"} {
		leaving, err := readSaved(t, name, content)
		require.NoError(t, err)
		assert.Empty(t, leaving)
	}
}

func TestBadExcludeFilesNameTheCause(t *testing.T) {
	host := func(inner string) string { return "<hosts><host>" + inner + "</host></hosts>" }
	for name, causes := range map[string]map[string]string{
		"exclude": {
			"<hosts/>":                     "does not end in .xml",
			"a\n\x00\x00":                  "NUL",
			strings.Repeat("\n", 16<<20+1): "limit of 16 MiB",
		},
		"exclude.xml": {
			"":                                    "no <hosts>",
			"a\nb":                                "outside <hosts>",
			strings.Repeat("<a>", 99):             "nested",
			"<hosts/>junk":                        "junk",
			"<hosts/><hosts/>":                    "after </hosts>",
			"<hosts/></hosts>":                    "malformed",
			host("<name>a</name><timeout/>"):      "whole number",
			host("<timeout>2m</timeout>"):         `"2m"`,
			host("<timeout>2147483648</timeout>"): "whole number",
		},
	} {
		for content, cause := range causes {
			leaving, err := readSaved(t, name, content)
			assert.ErrorContains(t, err, cause)
			assert.ErrorContains(t, err, "/"+name+": ")
			assert.Nil(t, leaving)
		}
	}
	_, err := ReadExcludeFile(t.Context(), filepath.Join(t.TempDir(), "missing"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestOddEntriesAreNamedAndTheOthersCount(t *testing.T) {
	hosts := func(odd string) string { return "<hosts><host><name>good</name></host>\n" + odd + "</hosts>" }
	host := func(inner string) string { return hosts("<host>" + inner + "</host>") }
	for name, cases := range map[string]map[string]string{
		"exclude": {
			"good\nh1:8041": `"h1:8041" is not a host`, "good\n[fd00::1]": "[fd00::1]", "good\nh1#old": "h1#old",
			"good\nb,c": "b,c", "\ngood 120": `"120"`, "good\n10.0.0": "10.0.0", "good\n" + strings.Repeat("a", 254): "not a host",
		},
		"exclude.xml": {
			host("<name>10000</name>"): `"10000"`, host("<name/>"): "no <name>", host(""): "no <name>", host("<name>,</name>"): "no <name>",
			host("<name>a b</name>"): `"a b"`, hosts("<hots/>"): "this <hots>", host("<name>good</name><name>b</name>"): "this <name>",
			host("<name>good</name><rack>4</rack>"): "this <rack>", host("<name>go<b>od</b></name>"): "this <b>",
			"<hosts>\n<rack><host><name>good</name></host></rack></hosts>": "this <rack>",
			"\n<nodes><host><name>good</name></host></nodes>":              "root element",
		},
	} {
		for content, odd := range cases {
			path := filepath.Join(t.TempDir(), name)
			save(t, path, content, time.Minute)
			list, err := ReadExcludeList(t.Context(), path)
			require.NoError(t, err, content)
			assert.Equal(t, []Leaving{{"good", time.Hour}}, list.Leaving, content)
			require.Len(t, list.Skipped, 1, content)
			assert.Contains(t, list.Skipped[0], "line 2: ", content)
			assert.Contains(t, list.Skipped[0], odd)
		}
	}
}

func TestXMLCutAnywhereIsAnError(t *testing.T) {
	for length := range len(xmlSample) {
		_, err := parseDocument(xmlSample[:length])
		assert.Error(t, err, xmlSample[:length])
	}
}

func TestPlainFileMustRestForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "exclude")
		for age, wait := range map[time.Duration]time.Duration{time.Minute: 0, 0: time.Second, -time.Hour: time.Second} {
			save(t, path, plainSample, age)
			start := time.Now()
			leaving, err := ReadExcludeFile(t.Context(), path)
			require.NoError(t, err)
			assert.Equal(t, plainHosts, leaving)
			assert.Equal(t, wait, time.Since(start))
		}

		save(t, path, "", 0)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := ReadExcludeFile(ctx, path)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestPlainFileThatChangesMeanwhileIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "exclude")
		save(t, path, "a\n", 0)
		result := make(chan error)
		go func() {
			_, err := ReadExcludeFile(t.Context(), path)
			result <- err
		}()
		synctest.Wait()
		save(t, path, "b\n", 0)
		assert.ErrorContains(t, <-result, "still being written")
	})
}

func TestPlainFileWithAStalledWriterIsAnError(t *testing.T) {
	path := filepath.Join(t.TempDir(), "exclude")
	save(t, path, plainSample, time.Minute)
	writer, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer writer.Close()
	if !hasWriter(path) {
		t.Skip("this system does not tell of writers")
	}
	_, err = ReadExcludeFile(t.Context(), path)
	require.ErrorContains(t, err, "open for writing")

	require.NoError(t, writer.Close())
	leaving, err := ReadExcludeFile(t.Context(), path)
	require.NoError(t, err)
	assert.Equal(t, plainHosts, leaving)
}
