package credentials

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

const reloadInterval = time.Second

// Holder is what a directory is for.
type Holder string

// A server's directory also serves as an administrator's.
const (
	Client Holder = "a client"
	Agent  Holder = "an agent"
	Server Holder = "a server"
)

func (h Holder) checkHas(t texts) error {
	needed := []string{caFile}
	if _, isServer := t[certFile]; isServer || h == Server {
		needed = append(needed, certFile, keyFile)
	} else {
		needed = append(needed, tokenFile)
	}
	if h != Client {
		needed = append(needed, gossipKeyFile)
	}
	if h == Server {
		needed = append(needed, tokenPubFile, peerKeyFile, revokedFile)
	}
	for _, name := range needed {
		if _, exists := t[name]; !exists {
			return fmt.Errorf("%s needs the file %s: name one holder's directory, such as keys/admin or keys/server", h, name)
		}
	}
	return nil
}

// Store is one holder's directory, which it reads again as it changes. A nil Store stands for no security.
type Store struct {
	dir    string
	holder Holder
	logger hclog.Logger

	contents atomic.Pointer[contents]
	// problem is why the files on disk are not the ones in use.
	problem   atomic.Pointer[string]
	reloading sync.Mutex
	checked   time.Time
}

// Open returns nil if no directory is named. The logger may be nil.
func Open(dir string, holder Holder, logger hclog.Logger) (*Store, error) {
	if dir == "" {
		return nil, nil
	}
	if logger == nil {
		logger = hclog.NewNullLogger()
	}
	s := &Store{dir: dir, holder: holder, logger: logger, checked: time.Now()}
	if _, err := s.load(); err != nil {
		return nil, fmt.Errorf("credentials in %q: %w", dir, err)
	}
	return s, nil
}

func (s *Store) load() (changed bool, _ error) {
	t, err := readTexts(s.dir, caFile, certFile, keyFile, tokenFile, tokenPubFile, revokedFile, gossipKeyFile, peerKeyFile)
	if old := s.contents.Load(); err != nil || old != nil && maps.Equal(old.texts, t) {
		return false, err
	}
	c, err := parse(t, s.holder)
	if err == nil {
		s.contents.Store(c)
	}
	return err == nil, err
}

// current keeps the last good files, since a file that is being replaced is briefly invalid.
func (s *Store) current() *contents {
	if s.reloading.TryLock() {
		defer s.reloading.Unlock()
		if time.Since(s.checked) >= reloadInterval {
			s.checked = time.Now()
			s.reload()
		}
	}
	return s.contents.Load()
}

func (s *Store) reload() {
	changed, err := s.load()
	if err != nil {
		if old := s.problem.Swap(new(err.Error())); old == nil || *old != err.Error() {
			s.logger.Error("cannot reload the credentials, so the old ones stay in use", "dir", s.dir, "error", err)
		}
		return
	}
	if s.problem.Store(nil); changed {
		s.logger.Info("reloaded the credentials", "dir", s.dir)
	}
}

// Stale tells whether the files have changed in a way that cannot be used.
func (s *Store) Stale() bool {
	s.current()
	return s.problem.Load() != nil
}

// Expiry is when a server's certificate runs out.
func (s *Store) Expiry() time.Time {
	return s.current().certificate.Leaf.NotAfter
}

// Token is empty for a server, which shows its certificate instead.
func (s *Store) Token() string {
	if s == nil {
		return ""
	}
	return s.current().token
}

// GossipKeys encrypt with the first, and decrypt with any.
func (s *Store) GossipKeys() [][]byte {
	if s == nil {
		return nil
	}
	return s.current().gossipKeys
}

// DialTLS is for one connection to a server.
func (s *Store) DialTLS() *tls.Config {
	c := s.current()
	config := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: ServerName, RootCAs: c.authorities}
	if c.certificate != nil {
		config.Certificates = []tls.Certificate{*c.certificate}
	}
	return config
}

// ListenTLS takes the files as they are at each handshake. It resumes no session, since a session would outlive a
// change of the files.
func (s *Store) ListenTLS(callers tls.ClientAuthType, protocols ...string) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, NextProtos: protocols, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		c := s.current()
		return &tls.Config{
			MinVersion: tls.VersionTLS12, NextProtos: protocols, SessionTicketsDisabled: true,
			Certificates: []tls.Certificate{*c.certificate}, ClientAuth: callers, ClientCAs: c.authorities,
		}, nil
	}}
}

// IsServer tells whether the other end has shown a server's certificate. The authority may have signed other certificates.
func IsServer(state *tls.ConnectionState) bool {
	return state != nil && len(state.VerifiedChains) > 0 && state.VerifiedChains[0][0].VerifyHostname(ServerName) == nil
}

// Sign gives an HMAC that proves that a server wrote a message. Encryption does not prove that, since agents have the
// gossip key too.
func (s *Store) Sign(message []byte) []byte {
	if s == nil {
		return nil
	}
	return hmacOf(s.current().peerKeys[0], message)
}

// Signed tells whether given is what Sign gives for the message.
func (s *Store) Signed(message, given []byte) bool {
	return s == nil || slices.ContainsFunc(s.current().peerKeys, func(key []byte) bool { return hmac.Equal(hmacOf(key, message), given) })
}

func hmacOf(key, message []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(message)
	return mac.Sum(nil)
}
