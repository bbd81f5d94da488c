package s3test

import (
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
)

// Listener serves a Proxy on loopback.
type Listener struct {
	// Endpoint is the URL to give an SDK, which must use path style.
	Endpoint string

	server *http.Server
	proxy  *Proxy
}

// Listen forwards to the server at an endpoint. Requests under /_proxy/, which is no valid bucket, control the proxy:
//
//	PUT    /_proxy/settings          replaces the Settings, given as JSON
//	GET    /_proxy/counts            returns the Counts
//	DELETE /_proxy/counts            resets them
//	GET    /_proxy/uploads?prefix=P  returns an array of each pending Upload
//	DELETE /_proxy/uploads?prefix=P  aborts them
func (p *Proxy) Listen(endpoint string) (*Listener, error) {
	target, err := url.Parse(endpoint)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return nil, err
	}
	control, reverse := p.control(), &httputil.ReverseProxy{
		Transport:  p,
		BufferPool: &buffers{},
		// The Host header, the path and the query are signed, so they stay as they came.
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = target.Scheme, target.Host, r.In.URL.RawQuery
			r.Out.Header.Del("Expect") // This server answers it, and the client must not get a second answer.
		},
		// A lost reply, like any failure to reach the server, drops the connection.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0), // Tests kill clients all the time.
	}
	// A ServeMux would clean the paths, and so change keys.
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/_proxy/") {
			control.ServeHTTP(w, r)
		} else {
			reverse.ServeHTTP(w, r)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	return &Listener{Endpoint: "http://" + listener.Addr().String(), server: server, proxy: p}, nil
}

// Close drops the requests in flight.
func (l *Listener) Close() error {
	defer l.proxy.CloseIdleConnections()
	return l.server.Close()
}

func (p *Proxy) control() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, failure int, do func(*http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			result, err := do(r)
			switch {
			case err != nil:
				http.Error(w, err.Error(), failure)
			case result == nil:
				w.WriteHeader(http.StatusNoContent)
			default:
				w.Header().Set("Content-Type", "application/json")
				_ = json.NewEncoder(w).Encode(result)
			}
		})
	}
	handle("PUT /_proxy/settings", http.StatusBadRequest, func(r *http.Request) (any, error) {
		var settings Settings
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&settings); err != nil {
			return nil, err
		}
		return nil, p.Set(settings)
	})
	handle("GET /_proxy/counts", 0, func(*http.Request) (any, error) { return p.Counts(), nil })
	handle("DELETE /_proxy/counts", 0, func(*http.Request) (any, error) {
		p.ResetCounts()
		return nil, nil
	})
	handle("GET /_proxy/uploads", http.StatusBadGateway, func(r *http.Request) (any, error) {
		return p.bucket.Uploads(r.Context(), r.URL.Query().Get("prefix"))
	})
	handle("DELETE /_proxy/uploads", http.StatusBadGateway, func(r *http.Request) (any, error) {
		return nil, p.bucket.AbortUploads(r.Context(), r.URL.Query().Get("prefix"))
	})
	return mux
}

// buffers saves ReverseProxy from allocating one for each reply.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put(&buffer) }
