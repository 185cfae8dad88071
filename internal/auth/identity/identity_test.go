package identity

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/base/errkind"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

type world struct{ public []byte }

func (w world) PublicKey(id string) []byte { return map[string][]byte{"known": w.public}[id] }
func (world) Lives(allocID string) bool    { return allocID == "alive" }

func (world) TemplateKey(string, string) (NodeKey, error) { return nil, nil }

func TestAuthenticate(t *testing.T) {
	for _, algorithm := range []string{RS256, EdDSA} {
		t.Run(algorithm, func(t *testing.T) { testAuthenticate(t, algorithm) })
	}
}

func testAuthenticate(t *testing.T, algorithm string) {
	public, private, err := GenerateKey(algorithm)
	must.NoError(t, err)
	_, foreign, err := GenerateKey(algorithm)
	must.NoError(t, err)
	now := time.Now()
	sign := func(keyID string, key []byte, at time.Time, change func(*Claims)) string {
		signer, err := NewSigner(keyID, key)
		must.NoError(t, err)
		alloc := &structs.Allocation{ID: "alive", Namespace: "ns", JobID: "j", TaskGroup: "g"}
		claims := Issuer{"eu", "https://us"}.Claims(alloc, "t", &structs.WorkloadIdentity{TTL: time.Hour}, at)
		if change != nil {
			change(claims)
		}
		token, err := signer.Sign(claims)
		must.NoError(t, err)
		return token
	}
	authenticator := Authenticator{Keys: world{public}, Allocations: world{}, Issuer: "https://us", Audience: APIAudience}

	good := sign("known", private, now, nil)
	for _, token := range []string{good, sign("known", private, now, func(c *Claims) {
		c.Issuer = ""
		c.Expiry = nil
	})} {
		claims, err := authenticator.Authenticate(token, now)
		must.NoError(t, err)
		must.Eq(t, "eu:ns:j:g:t:default", claims.Subject)
	}
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none","kid":"known"}`)) + "." + strings.Split(good, ".")[1] + "."
	for complaint, token := range map[string]string{
		"not a JWT":          unsigned,
		"not in the keyring": sign("other", private, now, nil),
		"signature is wrong": sign("known", foreign, now, nil),
		"another issuer":     sign("known", private, now, func(c *Claims) { c.Issuer = "https://them" }),
		"another audience":   sign("known", private, now, func(c *Claims) { c.Audience = nil }),
		"has not come":       sign("known", private, now.Add(time.Hour), nil),
		"expired":            sign("known", private, now.Add(-time.Hour), nil),
		"has ended":          sign("known", private, now, func(c *Claims) { c.AllocationID = "dead" }),
	} {
		_, err := authenticator.Authenticate(token, now)
		must.ErrorContains(t, err, complaint)
		must.Eq(t, errkind.Forbidden, errkind.KindOf(err))
	}
}

func TestWrapper(t *testing.T) {
	read := func(content string) ([]*Wrapper, error) {
		path := filepath.Join(t.TempDir(), "key")
		must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return ReadWrappers(path)
	}
	_, err := read(base64.StdEncoding.EncodeToString(make([]byte, 16)))
	must.ErrorContains(t, err, "must hold 32 bytes")

	wrappers, err := read(base64.StdEncoding.EncodeToString(make([]byte, 32)) + "\r\n")
	must.NoError(t, err)
	wrapper := wrappers[0]
	wrapped := wrapper.Wrap("a", []byte("private"))
	must.StrNotContains(t, string(wrapped), "private")
	private, err := wrapper.Unwrap("a", wrapped)
	must.NoError(t, err)
	must.Eq(t, "private", string(private))
	_, err = wrapper.Unwrap("b", wrapped)
	must.Error(t, err)
}

func TestAKeyFileSavedOnWindows(t *testing.T) {
	key, path := strings.Repeat("A", 43)+"=", filepath.Join(t.TempDir(), "key")
	var fingerprints []string
	for _, text := range []string{key, "\ufeff" + key + "\r\n", "\xff\xfe" + strings.Join(strings.Split(key+"\r\n", ""), "\x00") + "\x00"} {
		must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		wrappers, err := ReadWrappers(path)
		must.NoError(t, err)
		fingerprints = append(fingerprints, wrappers[0].Fingerprint)
	}
	must.Len(t, 1, slices.Compact(fingerprints))
}
