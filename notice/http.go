package notice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// linkLocal is where all three clouds serve metadata. It is an IP address, so that a host's last seconds do not depend on DNS.
	linkLocal = "http://169.254.169.254"

	metadataTimeout  = 2 * time.Second
	maxMetadataBytes = 1 << 20
)

// service is an HTTP server, with the bounds on a request to it.
type service struct {
	base         *url.URL
	header       http.Header
	timeout      time.Duration
	maxBytes     int64
	maxRedirects int
}

func (c Cloud) metadataService(header http.Header) (service, error) {
	if c.Lead < 0 || c.PreemptionTimeout < 0 {
		return service{}, errors.New("a cloud's Lead and PreemptionTimeout cannot be negative")
	}
	base, err := parseURL(cmp.Or(c.URL, linkLocal))
	if err != nil {
		return service{}, err
	}
	if base.RawQuery != "" {
		return service{}, fmt.Errorf("the metadata address %q cannot have a query", base.Redacted())
	}
	return service{base: base, header: header, timeout: metadataTimeout, maxBytes: maxMetadataBytes}, nil
}

func parseURL(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, fmt.Errorf("%q is not an address like http://HOST:PORT", text)
	}
	return parsed, nil
}

type statusError int

func (e statusError) Error() string {
	return fmt.Sprintf("the answer was %d %s", int(e), http.StatusText(int(e)))
}

// call returns the body of a 200, without the space around it. Any other status is a statusError.
func (s service) call(ctx context.Context, method, path, query string) (string, error) {
	target := s.base.JoinPath(path)
	target.RawQuery = query
	body, err := s.exchange(ctx, method, target)
	if err != nil {
		if wrapper, ok := errors.AsType[*url.Error](err); ok {
			err = wrapper.Err // The wrapper would repeat the URL.
		}
		return "", fmt.Errorf("%s %s: %w", method, target.Redacted(), err)
	}
	return strings.TrimSpace(string(body)), nil
}

func (s service) exchange(ctx context.Context, method string, target *url.URL) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = s.header.Clone()

	// This transport uses no proxy, since a proxy would fetch its own machine's metadata. Nothing closes a Source, so the
	// transport ends with the request, along with any dial still under way.
	transport := &http.Transport{DisableKeepAlives: true}
	defer transport.CloseIdleConnections()
	client := http.Client{Transport: transport, CheckRedirect: func(_ *http.Request, via []*http.Request) error {
		if len(via) > s.maxRedirects {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, statusError(response.StatusCode)
	}
	return readAtMost(response.Body, s.maxBytes)
}

func readAtMost(from io.Reader, maxBytes int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > maxBytes {
		return nil, fmt.Errorf("it is over the limit of %s", humanize.IBytes(uint64(maxBytes)))
	}
	return data, nil
}

// isWord tells a token or a name from an error page that came with a 200.
func isWord(text string) bool {
	return text != "" && !strings.ContainsAny(text, `<{"`) &&
		!strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == 0x7f })
}
