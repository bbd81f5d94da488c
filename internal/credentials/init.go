package credentials

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/gavel/gavel/internal/durable"
)

// The directories that Init makes.
const (
	AuthorityDir = "authority"
	ServerDir    = "server"
	AdminDir     = "admin"
)

const (
	// ServerValidity is the default for a server's certificate.
	ServerValidity    = 365 * 24 * time.Hour
	authorityValidity = 20 * ServerValidity
	// clockSlack lets a machine whose clock is behind accept a new certificate.
	clockSlack = 24 * time.Hour
)

// Init makes an authority, the servers' directory and an administrator's, in a new or empty directory.
func Init(dir string, hosts []string) (admin *Grant, _ error) {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return nil, fmt.Errorf("%q is not empty: give a new directory, so that no key is lost", dir)
	} else if _, err := serverTemplate(hosts, ServerValidity); err != nil {
		return nil, err
	}
	files, err := newAuthority()
	if err != nil {
		return nil, err
	}
	a := Authority{dir: filepath.Join(dir, AuthorityDir), files: files}
	if err := cmp.Or(files.write(a.dir), a.IssueServer(filepath.Join(dir, ServerDir), hosts, ServerValidity)); err != nil {
		return nil, err
	}
	return a.IssueToken(filepath.Join(dir, AdminDir), RoleAdmin, "", 0)
}

func newAuthority() (texts, error) {
	t := texts{gossipKeyFile: newSecret(), peerKeyFile: newSecret(), revokedFile: "# The ids of tokens that the servers must refuse, one to a line.\n"}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Gavel CA " + newID()}, NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(authorityValidity),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	var err error
	if t[caFile], t[caKeyFile], err = certify(template, nil); err != nil {
		return nil, err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	publicBytes, publicErr := x509.MarshalPKIXPublicKey(public)
	privateBytes, privateErr := x509.MarshalPKCS8PrivateKey(private)
	t[tokenPubFile], t[tokenKeyFile] = armor("PUBLIC KEY", publicBytes), armor("PRIVATE KEY", privateBytes)
	return t, errors.Join(publicErr, privateErr)
}

// certify makes a key and its certificate. With no signer, the certificate is self-signed.
func certify(template *x509.Certificate, signer *tls.Certificate) (certificate, key string, _ error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // Browsers take no Ed25519.
	if err != nil {
		return "", "", err
	}
	signer = cmp.Or(signer, &tls.Certificate{Leaf: template, PrivateKey: private})
	certificateBytes, certificateErr := x509.CreateCertificate(rand.Reader, template, signer.Leaf, private.Public(), signer.PrivateKey)
	keyBytes, keyErr := x509.MarshalPKCS8PrivateKey(private)
	return armor("CERTIFICATE", certificateBytes), armor("PRIVATE KEY", keyBytes), errors.Join(certificateErr, keyErr)
}

func armor(kind string, content []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}))
}

func newSecret() string {
	secret := make([]byte, secretBytes)
	_, _ = rand.Read(secret) // It never fails.
	return base64.StdEncoding.EncodeToString(secret) + "\n"
}

func newID() string {
	return strings.ToLower(rand.Text()[:16])
}

func (t texts) write(dir string) error {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if err := renameio.WriteFile(filepath.Join(dir, name), []byte(t[name]), 0o600, renameio.WithTempDir(dir)); err != nil {
			return err
		}
	}
	return durable.Sync(dir)
}
