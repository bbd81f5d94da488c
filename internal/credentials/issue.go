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
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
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

var hostName = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)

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

// certify makes a key and its certificate. With no signer, that signs itself.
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

// Authority issues credentials. No server needs it.
type Authority struct {
	dir   string
	files texts
}

// OpenAuthority reads the directory that Init made.
func OpenAuthority(dir string) (Authority, error) {
	needed := []string{caKeyFile, caFile, tokenKeyFile, tokenPubFile, gossipKeyFile, peerKeyFile}
	files, err := readTexts(dir, append(needed, revokedFile)...)
	if err != nil {
		return Authority{}, err
	}
	for _, name := range needed {
		if files[name] == "" {
			return Authority{}, fmt.Errorf("%q is not an authority: it has no %s", dir, name)
		}
	}
	return Authority{dir: dir, files: files}, nil
}

func serverTemplate(hosts []string, validity time.Duration) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: ServerName}, NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(validity),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	hosts = append([]string{ServerName, "localhost", "127.0.0.1", "::1"}, hosts...)
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if withoutPort, port, err := net.SplitHostPort(host); err == nil && strings.Trim(port, "0123456789") == "" {
			host = withoutPort
		}
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else if name := strings.TrimSuffix(host, "."); hostName.MatchString(name) {
			template.DNSNames = append(template.DNSNames, name)
		} else {
			return nil, fmt.Errorf("%q is neither a host's name nor an IP address", host)
		}
	}
	return template, nil
}

// IssueServer writes a server's directory, or renews its certificate, by default for the same hosts. Tokens that were
// revoked there stay so.
func (a Authority) IssueServer(dir string, hosts []string, validity time.Duration) error {
	old, err := a.checkReplaceable(dir, certFile)
	if err != nil {
		return err
	}
	if len(hosts) == 0 {
		hosts = old.hosts()
	}
	template, err := serverTemplate(hosts, validity)
	if err != nil {
		return err
	}
	signer, err := tls.X509KeyPair(a.files.pem(caFile), a.files.pem(caKeyFile))
	if err != nil {
		return fmt.Errorf("%s and %s: %w", caFile, caKeyFile, err)
	}
	t := a.share(old, caFile, tokenPubFile, gossipKeyFile, peerKeyFile)
	t[revokedFile] = a.files[revokedFile]
	for _, id := range old.words(revokedFile) {
		if !slices.Contains(t.words(revokedFile), id) {
			t[revokedFile] = strings.TrimSpace(t[revokedFile]) + "\n" + id + "\n"
		}
	}
	if t[certFile], t[keyFile], err = certify(template, &signer); err != nil {
		return err
	}
	if _, err := parse(t, Server); err != nil {
		return err
	}
	return t.write(dir)
}

// IssueToken writes a client's or an agent's directory, or renews one. A validity of zero never ends.
func (a Authority) IssueToken(dir string, role Role, prefix string, validity time.Duration) (*Grant, error) {
	if !slices.Contains(Roles(), role) {
		return nil, fmt.Errorf("there is no role %q: choose from %v", role, Roles())
	} else if prefix != "" && role != RoleDriver {
		return nil, errors.New("only a driver's token can have a prefix")
	}
	old, err := a.checkReplaceable(dir, tokenFile)
	if err != nil {
		return nil, err
	} else if was, _ := ReadGrant(dir); old != nil && (was == nil || was.Role != role || was.Prefix != prefix) {
		return nil, fmt.Errorf("%q holds a token that is not for this role and prefix: give a new directory", dir)
	}
	key, err := jwt.ParseEdPrivateKeyFromPEM(a.files.pem(tokenKeyFile))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", tokenKeyFile, err)
	}
	grant := &Grant{RegisteredClaims: jwt.RegisteredClaims{ID: newID(), IssuedAt: jwt.NewNumericDate(time.Now())}, Role: role, Prefix: prefix}
	if validity != 0 {
		grant.ExpiresAt = jwt.NewNumericDate(time.Now().Add(validity))
	}
	t := a.share(old, caFile)
	if role == RoleAgent {
		t = a.share(old, caFile, gossipKeyFile)
	}
	if t[tokenFile], err = jwt.NewWithClaims(jwt.SigningMethodEdDSA, grant).SignedString(key); err != nil {
		return nil, err
	}
	t[tokenFile] += "\n"
	if err := a.record(grant, dir); err != nil {
		return nil, err
	}
	return grant, t.write(dir)
}

// record keeps the id of a token, which is needed to revoke it once its directory is lost or renewed.
func (a Authority) record(grant *Grant, dir string) error {
	log, err := os.OpenFile(filepath.Join(a.dir, issuedFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(log, "%s # %s %s %q %q\n", grant.ID, grant.IssuedAt.UTC().Format(time.RFC3339), grant.Role, grant.Prefix, dir)
	return errors.Join(err, log.Sync(), log.Close())
}

// share prefers the holder's own files, so that a renewal never undoes a change of keys.
func (a Authority) share(old texts, names ...string) texts {
	t := texts{}
	for _, name := range names {
		t[name] = cmp.Or(old[name], a.files[name])
	}
	return t
}

// hosts are those of a server's certificate, if there is one.
func (t texts) hosts() (hosts []string) {
	if certificate, err := tls.X509KeyPair(t.pem(certFile), t.pem(keyFile)); err == nil {
		for _, ip := range certificate.Leaf.IPAddresses {
			hosts = append(hosts, ip.String())
		}
		hosts = append(hosts, certificate.Leaf.DNSNames...)
	}
	return hosts
}

// checkReplaceable keeps a slip of the hand from overwriting another cluster's keys, or mixing two holders' files.
func (a Authority) checkReplaceable(dir, mark string) (old texts, err error) {
	if entries, _ := os.ReadDir(dir); len(entries) == 0 {
		return nil, nil
	}
	if old, err = readTexts(dir, mark, caFile, keyFile, tokenPubFile, revokedFile, gossipKeyFile, peerKeyFile); err != nil {
		return nil, err
	}
	own, _ := a.files.blocks(caFile)
	its, _ := old.blocks(caFile)
	related := slices.ContainsFunc(its, func(b []byte) bool {
		return slices.ContainsFunc(own, func(o []byte) bool { return slices.Equal(o, b) })
	})
	if _, sameKind := old[mark]; !sameKind || !related {
		return nil, fmt.Errorf("%q holds other files than this authority's %s: give a new directory", dir, mark)
	}
	return old, nil
}
