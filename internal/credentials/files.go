// Package credentials issues and reads a secured cluster's certificates, keys and tokens. Each holder gets a directory.
package credentials

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ServerName is in every server's certificate, and in no other. Callers check it instead of a host's name, so addresses may change.
const ServerName = "server.gavel"

const (
	caFile        = "ca.crt"
	caKeyFile     = "ca.key"
	certFile      = "server.crt"
	keyFile       = "server.key"
	tokenFile     = "token"
	tokenKeyFile  = "token.key"
	tokenPubFile  = "token.pub"
	revokedFile   = "revoked"
	issuedFile    = "issued"
	gossipKeyFile = "gossip.key"
	peerKeyFile   = "peer.key"

	secretBytes = 32
)

// texts is a directory's files, by name. A file that does not exist has no entry.
type texts map[string]string

func readTexts(dir string, names ...string) (texts, error) {
	if _, err := os.Stat(dir); err != nil {
		return nil, err
	}
	found := texts{}
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if found[name], _, err = transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data)); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return found, nil
}

// words splits a file into words, and leaves out comments, which start with #.
func (t texts) words(name string) (words []string) {
	for _, line := range strings.FieldsFunc(t[name], func(r rune) bool { return r == '\n' || r == '\r' }) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.Fields(line)...)
	}
	return words
}

// blocks gives the content of each PEM block. A block that is cut short or garbled is an error, and is not skipped.
func (t texts) blocks(name string) (blocks [][]byte, _ error) {
	for block, rest := pem.Decode(t.pem(name)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block.Bytes)
	}
	if len(blocks) == 0 || len(blocks) != strings.Count(t[name], "-----BEGIN") {
		return nil, fmt.Errorf("%s is not in PEM form, or is cut short", name)
	}
	return blocks, nil
}

// pem gives a file's text without indentation, and with \n as every line end.
func (t texts) pem(name string) []byte {
	return []byte(lineEnd.ReplaceAllString(strings.TrimSpace(t[name]), "\n"))
}

var (
	lineEnd = regexp.MustCompile(`\s*[\r\n]\s*`)
	tokenID = regexp.MustCompile(`^[a-z2-7]{16}$`)
)

// contents is what a holder's files mean. Errors never quote the files, which hold secrets.
type contents struct {
	texts
	authorities *x509.CertPool
	// certificate is nil unless the holder is a server.
	certificate          *tls.Certificate
	token                string
	tokenKeys            []ed25519.PublicKey
	revoked              map[string]bool
	gossipKeys, peerKeys [][]byte
	// verified has the Grant of each token whose signature was found good.
	verified sync.Map
}

func parse(t texts, holder Holder) (c *contents, err error) {
	if err := holder.checkHas(t); err != nil {
		return nil, err
	}
	c = &contents{texts: t}
	for _, part := range []struct {
		file  string
		parse func() error
	}{
		{caFile, c.parseAuthorities}, {certFile, c.parseCertificate}, {tokenFile, c.parseToken}, {tokenPubFile, c.parseTokenKeys}, {revokedFile, c.parseRevoked},
		{gossipKeyFile, func() error { return c.parseSecrets(gossipKeyFile, &c.gossipKeys) }},
		{peerKeyFile, func() error { return c.parseSecrets(peerKeyFile, &c.peerKeys) }},
	} {
		if _, exists := t[part.file]; exists {
			if err := part.parse(); err != nil {
				return nil, err
			}
		}
	}
	return c, nil
}

func (c *contents) parseAuthorities() error {
	blocks, err := c.blocks(caFile)
	c.authorities = x509.NewCertPool()
	for _, block := range blocks {
		authority, err := x509.ParseCertificate(block)
		if err != nil {
			return fmt.Errorf("%s: %w", caFile, err)
		}
		c.authorities.AddCert(authority)
	}
	return err
}

// parseCertificate refuses a certificate that the other servers would refuse.
func (c *contents) parseCertificate() error {
	certificate, err := tls.X509KeyPair(c.pem(certFile), c.pem(keyFile))
	if err != nil {
		return fmt.Errorf("%s and %s: %w", certFile, keyFile, err)
	}
	options := x509.VerifyOptions{DNSName: ServerName, Roots: c.authorities, Intermediates: x509.NewCertPool()}
	options.Intermediates.AppendCertsFromPEM(c.pem(certFile))
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := certificate.Leaf.Verify(options); err != nil {
			return fmt.Errorf("%s: %w", certFile, err)
		}
	}
	c.certificate = &certificate
	return nil
}

func (c *contents) parseToken() error {
	words := c.words(tokenFile)
	if len(words) != 1 || strings.Count(words[0], ".") != 2 || strings.ContainsFunc(words[0], func(r rune) bool { return r < '-' || r > 'z' }) {
		return fmt.Errorf("%s must hold one token, and nothing else", tokenFile)
	}
	c.token = words[0]
	return nil
}

func (c *contents) parseTokenKeys() error {
	blocks, err := c.blocks(tokenPubFile)
	for _, block := range blocks {
		parsed, _ := x509.ParsePKIXPublicKey(block)
		key, ok := parsed.(ed25519.PublicKey)
		if !ok {
			return fmt.Errorf("%s must hold Ed25519 public keys", tokenPubFile)
		}
		c.tokenKeys = append(c.tokenKeys, key)
	}
	return err
}

func (c *contents) parseRevoked() error {
	c.revoked = map[string]bool{}
	for i, id := range c.words(revokedFile) {
		if id = strings.ToLower(id); !tokenID.MatchString(id) {
			return fmt.Errorf("%s: item %d is not a token's id, which has 16 letters and digits", revokedFile, i+1)
		}
		c.revoked[id] = true
	}
	return nil
}

func (c *contents) parseSecrets(name string, into *[][]byte) error {
	for i, word := range c.words(name) {
		secret, err := base64.StdEncoding.DecodeString(word)
		if err != nil || len(secret) != secretBytes {
			return fmt.Errorf("%s: key %d is not %d bytes in base64", name, i+1, secretBytes)
		}
		*into = append(*into, secret)
	}
	if len(*into) == 0 {
		return fmt.Errorf("%s has no key", name)
	}
	return nil
}
