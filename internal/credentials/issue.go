package credentials

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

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

var hostName = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)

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

// IssueToken writes a client's or an agent's directory, or renews one. With a validity of zero, the token never expires.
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

// share gives the named files for a holder. It prefers the holder's own copies to the authority's, so that a renewal
// never undoes a change of keys.
func (a Authority) share(old texts, names ...string) texts {
	t := texts{}
	for _, name := range names {
		t[name] = cmp.Or(old[name], a.files[name])
	}
	return t
}

// hosts gives the names and addresses in the server's certificate, if there is one.
func (t texts) hosts() (hosts []string) {
	if certificate, err := tls.X509KeyPair(t.pem(certFile), t.pem(keyFile)); err == nil {
		for _, ip := range certificate.Leaf.IPAddresses {
			hosts = append(hosts, ip.String())
		}
		hosts = append(hosts, certificate.Leaf.DNSNames...)
	}
	return hosts
}

// checkReplaceable keeps a mistyped path from overwriting another cluster's keys, or mixing two holders' files.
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
