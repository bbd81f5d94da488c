package credentials

import (
	"errors"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Role is what a token's holder is. Package transport says what each may do.
type Role string

// The roles.
const (
	RoleRead   Role = "read"
	RoleAgent  Role = "agent"
	RoleDriver Role = "driver"
	RoleAdmin  Role = "admin"
)

// Roles lists them all.
func Roles() []Role {
	return []Role{RoleRead, RoleAgent, RoleDriver, RoleAdmin}
}

// Grant is what a token says. Tokens are signed, not stored, so they work with no leader and after a restore.
type Grant struct {
	jwt.RegisteredClaims
	Role Role `json:"role"`
	// Prefix limits a driver to the jobs whose names start with it.
	Prefix string `json:"prefix,omitempty"`
}

// Verify gives a token's grant, on a server.
func (s *Store) Verify(token string) (*Grant, error) {
	c := s.current()
	grant, err := c.checkSignature(token)
	switch {
	case err != nil:
		return nil, err
	case c.revoked[grant.ID]:
		return nil, fmt.Errorf("token %s was revoked", grant.ID)
	case grant.ExpiresAt != nil && time.Now().After(grant.ExpiresAt.Time):
		return nil, fmt.Errorf("token %s expired at %s", grant.ID, grant.ExpiresAt.UTC().Format(time.RFC3339))
	}
	return grant, nil
}

func (c *contents) checkSignature(token string) (*Grant, error) {
	if grant, known := c.verified.Load(token); known {
		return grant.(*Grant), nil
	}
	var keys jwt.VerificationKeySet
	for _, key := range c.tokenKeys {
		keys.Keys = append(keys.Keys, key)
	}
	grant := &Grant{}
	_, err := jwt.ParseWithClaims(token, grant, func(*jwt.Token) (any, error) { return keys, nil },
		jwt.WithValidMethods([]string{jwt.SigningMethodEdDSA.Alg()}), jwt.WithoutClaimsValidation(), jwt.WithStrictDecoding())
	if err != nil {
		return nil, errors.New("the token is not one of this cluster's")
	}
	c.verified.Store(token, grant)
	return grant, nil
}

// ReadGrant gives the grant of the token in a directory, without verifying the token.
func ReadGrant(dir string) (*Grant, error) {
	s, err := Open(dir, Client, nil)
	if err != nil {
		return nil, err
	}
	grant := &Grant{}
	if _, _, err := jwt.NewParser().ParseUnverified(s.Token(), grant); err != nil {
		return nil, fmt.Errorf("%q has no readable token", dir)
	}
	return grant, nil
}
