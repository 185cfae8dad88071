package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/big"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

func fetchJSON(url string, into any) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(into)
}

// verifyAsOutsider knows only the issuer's URL, and shares no JOSE code with Berth.
func verifyAsOutsider(issuer, audience, token string) (jwt.MapClaims, error) {
	var discovery struct {
		Issuer     string
		JWKS       string   `json:"jwks_uri"`
		Algorithms []string `json:"id_token_signing_alg_values_supported"`
	}
	if err := fetchJSON(issuer+"/.well-known/openid-configuration", &discovery); err != nil {
		return nil, err
	}
	var set struct {
		Keys []struct{ Kid, Crv, X, N, E string }
	}
	if err := fetchJSON(discovery.JWKS, &set); err != nil {
		return nil, err
	}
	number := func(text string) *big.Int {
		raw, _ := base64.RawURLEncoding.DecodeString(text) // a wrong key fails the signature
		return new(big.Int).SetBytes(raw)
	}
	claims := jwt.MapClaims{}
	_, err := jwt.ParseWithClaims(token, claims, func(token *jwt.Token) (any, error) {
		for _, key := range set.Keys {
			if key.Kid == token.Header["kid"] && key.Crv == "Ed25519" {
				raw, err := base64.RawURLEncoding.DecodeString(key.X)
				return ed25519.PublicKey(raw), err
			}
			if key.Kid == token.Header["kid"] {
				return &rsa.PublicKey{N: number(key.N), E: int(number(key.E).Int64())}, nil
			}
		}
		return nil, fmt.Errorf("key %s is not published", token.Header["kid"])
	}, jwt.WithValidMethods(discovery.Algorithms), jwt.WithIssuer(discovery.Issuer), jwt.WithAudience(audience))
	return claims, err
}

func TestOutsidersVerifyATasksIdentity(t *testing.T) {
	if !isolated(t) {
		return
	}
	c := newCluster(t, 1, 1)
	server, client := c.servers[0], c.clients[0]
	issuer := "http://" + server.address + ":4646"
	key := make([]byte, 32)
	_, _ = rand.Read(key) // it never fails
	server.configure("identity", fmt.Sprintf("server {\noidc_issuer = %q\nkeyring_key_file = %q\n}",
		issuer, writeFile(t, server.path("keyring.key"), base64.StdEncoding.EncodeToString(key)+"\n")))
	c.configure("log", `log_level = "trace"`)
	c.start()

	file := strings.Replace(job{name: "who", script: `printf %s "$NOMAD_TOKEN" > secrets/from-env; exec sleep 600`}.String(), `task "t" {`, `task "t" {
	  identity { env = true }
	  identity {
	    name     = "billing"
	    aud      = ["billing.example"]
	    ttl      = "5s"
	    file     = true
	    filepath = "local/billing.jwt"
	  }`, 1)
	server.berth("job", "run", "-detach", writeFile(t, server.path("who.hcl"), file))
	alloc := server.await("who", "running", 1)[0]
	verified := func(path, audience, unlike string) (token string, claims jwt.MapClaims) {
		t.Helper()
		eventually(t, func() (err error) {
			content, _ := os.ReadFile(client.path("data", "alloc", alloc.ID, "t", path))
			token = string(content)
			if token == unlike {
				return fmt.Errorf("%s has no new token", path)
			}
			claims, err = verifyAsOutsider(issuer, audience, token)
			return err
		})
		return token, claims
	}
	lasting, claims := verified("secrets/from-env", "nomadproject.io", "")
	for name, want := range map[string]any{
		"sub": "global:default:who:g:t:default", "exp": nil,
		"nomad_namespace": "default", "nomad_job_id": "who", "nomad_allocation_id": alloc.ID, "nomad_task": "t",
	} {
		must.Eq(t, want, claims[name], must.Sprint(name))
	}
	brief, claims := verified("local/billing.jwt", "billing.example", "")
	must.Eq(t, "global:default:who:g:t:billing", claims["sub"])
	must.Eq(t, 5, claims["exp"].(float64)-claims["iat"].(float64))
	_, err := client.api.AllocFS().Cat(alloc, "t/local/billing.jwt", nil)
	must.ErrorContains(t, err, "403")

	// Nomad's client reads the keyring, and renewals outlast a rotation and both agents.
	keys, _, err := server.api.Keyring().List(nil)
	must.NoError(t, err)
	must.Len(t, 1, keys)
	must.Eq(t, api.RootKeyStateActive, keys[0].State)
	must.StrContains(t, client.berth("operator", "root", "keyring", "rotate", "-prepublish", "1h"), "prepublished")
	must.StrContains(t, client.berth("operator", "root", "keyring", "rotate", "-now"), "active  true")
	server.kill()
	client.kill()
	server.configure("algorithm", `server { signing_algorithm = "EdDSA" }`)
	c.start()
	must.StrContains(t, client.berth("operator", "root", "keyring", "rotate", "-now"), "active  true")
	verified("secrets/from-env", "nomadproject.io", "")

	remove := []string{"operator", "root", "keyring", "remove", keys[0].KeyID[:8]}
	must.StrContains(t, server.exits(1, program("berth"), remove...), alloc.ID)
	server.berth(append(remove, "-force")...)
	_, err = verifyAsOutsider(issuer, "nomadproject.io", lasting)
	must.ErrorContains(t, err, "not published")
	renewed := brief
	for isEdDSA := false; !isEdDSA; {
		renewed, _ = verified("local/billing.jwt", "billing.example", renewed)
		parsed, _, err := jwt.NewParser().ParseUnverified(renewed, jwt.MapClaims{})
		must.NoError(t, err)
		isEdDSA = parsed.Method == jwt.SigningMethodEdDSA
	}
	must.Zero(t, server.await("who", "running", 1)[0].TaskStates["t"].Restarts)

	said := server.process.output() + client.process.output() + server.berth("alloc", "status", "-json", alloc.ID)
	for _, token := range []string{lasting, brief, renewed} {
		must.StrNotContains(t, said, token[strings.LastIndex(token, "."):])
	}
	server.stop("who")
	eventuallyShows(t, "no such file", func() string {
		_, err := os.Stat(client.path("data", "alloc", alloc.ID, "t", "local", "billing.jwt"))
		return fmt.Sprint(err)
	})
}
