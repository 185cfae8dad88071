//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"slices"
)

// keyFile is what Berth's servers need with ACLs. The run has its own /run.
const keyFile = "/run/keyring.key"

func writeKeyFile() error {
	key := make([]byte, 32)
	rand.Read(key)
	return os.WriteFile(keyFile, []byte(base64.StdEncoding.EncodeToString(key)), 0o600)
}

// storeSuite has ACLs on, and more and more of what the servers only store.
var storeSuite = suite{
	name: "store", small: 100, unit: "variables, tokens, policies, namespaces and node pools",
	config:      "acl { enabled = true }",
	berthConfig: fmt.Sprintf("server { keyring_key_file = %q }", keyFile),
	build: func(b *bench) {
		b.Token = b.one(b.put("acl/bootstrap", nil)).SecretID
		b.names = b.makeNames(b.size)
		for _, write := range []func(name string) (string, object){variable, policy, token, namespace, nodePool} {
			b.each(b.size, func(ctx context.Context, i int) error {
				route, body := write(b.names[i])
				return b.send(ctx, route, body)
			})
		}
		b.expect("vars", b.size)
		b.expect("acl/policies", b.size)
		b.expect("acl/tokens", b.size+1)
		b.expect("namespaces", b.size+1)
		b.expect("node/pools", b.size+2)
	},
	rows: slices.Concat(
		list{name: "variables", route: "vars"}.rows(),
		list{name: "tokens", route: "acl/tokens", field: "AccessorID"}.rows(),
		list{name: "policies", route: "acl/policies"}.rows(),
		list{name: "namespaces", route: "namespaces"}.rows(),
		list{name: "node-pools", route: "node/pools", field: "Name"}.rows(),
		storeRows,
	),
}

func variable(name string) (string, object) {
	return "var/" + name, object{"Path": name, "Items": object{"value": "of-" + name}}
}

func policy(name string) (string, object) {
	rules := fmt.Sprintf("namespace \"default\" {\n  variables {\n    path %q { capabilities = [\"read\", \"list\"] }\n  }\n}\n", name)
	return "acl/policy/" + name, object{"Name": name, "Rules": rules}
}

func token(name string) (string, object) {
	return "acl/token", object{"Name": name, "Type": "client", "Policies": []string{name}}
}

func namespace(name string) (string, object) { return "namespace/" + name, object{"Name": name} }
func nodePool(name string) (string, object)  { return "node/pool/" + name, object{"Name": name} }

// writeNew times making an object whose route names it, and then removes it.
func writeNew(write func(name string) (string, object)) func(*bench) {
	return func(b *bench) {
		name := b.name()
		route, body := write(name)
		b.timePut(route, body)
		same(b, "the object", b.one(b.get(route)).key(), name)
		b.delete(route)
	}
}

var storeRows = []row{
	{"http/variables-page", 0, list{route: "vars"}.nextPage},
	{"http/variables-filter", linear | berthOnly, list{route: "vars", field: "Path"}.filter}, // Nomad refuses that field
	{"http/variable", 0, func(b *bench) {
		name := pick(b, b.names)
		same(b, "value", b.one(b.timeGet("var/" + name)).Items["value"], "of-"+name)
	}},
	{"http/policy", 0, readOne("acl/policies", "acl/policy/")},
	{"http/token", 0, readOne("acl/tokens", "acl/token/")},
	{"cli/var-list", linear, showAll("vars", "var list")},
	{"cli/var-get", 0, showOne("vars", "var get")},
	{"cli/token-list", linear, showAll("acl/tokens", "acl token list")},
	{"cli/namespace-list", linear, showAll("namespaces", "namespace list")},
	{"http/read-with-a-new-token", 0, func(b *bench) {
		name := pick(b, b.names)
		b.asHolderOf(name, func() { same(b, "value", b.one(b.timeGet("var/" + name)).Items["value"], "of-"+name) })
	}},
	{"http/list-with-a-narrow-token", linear, func(b *bench) {
		name := pick(b, b.names)
		b.asHolderOf(name, func() { b.sameKeys(b.timeGet("vars"), []string{name}) })
	}},
	{"http/variable-write", 0, writeNew(variable)},
	{"http/policy-write", 0, writeNew(policy)},
	{"http/namespace-write", 0, writeNew(namespace)},
	{"http/node-pool-write", 0, writeNew(nodePool)},
	{"http/token-write", 0, func(b *bench) {
		made := b.one(b.timePut(token(pick(b, b.names))))
		b.check(made.SecretID != "", "the token has no secret")
		b.delete("acl/token/" + made.AccessorID)
	}},
	{"http/variable-delete", 0, func(b *bench) {
		route, body := variable(b.name())
		b.put(route, body)
		b.timeCall(http.MethodDelete, route, nil)
		b.gone(route)
	}},
	{"http/lock-renew-release", 0, func(b *bench) {
		name := b.name()
		route, body := variable(name)
		body["Lock"] = object{"TTL": "30s", "LockDelay": "30s"}
		b.time(func() {
			held := object{"Path": name, "Lock": b.one(b.put(route+"?lock-acquire", body)).Lock}
			b.put(route+"?lock-renew", held)
			b.put(route+"?lock-release", held)
		})
		same(b, "holder", b.one(b.get(route)).Lock.ID, "")
		b.delete(route)
	}},
	{"cli/var-put", 0, func(b *bench) {
		name := b.name()
		b.timeCLI("var put %s value=%[1]s", name)
		same(b, "value", b.one(b.get("var/" + name)).Items["value"], name)
	}},
	{"http/rotate-key", few, func(b *bench) {
		key := decode[struct{ Key struct{ KeyID string } }](b, b.timePut("operator/keyring/rotate", nil)).Key.KeyID
		b.mentions(b.get("operator/keyring/keys").Body, `"`+key+`"`)
	}},
}

// asHolderOf does some work with a new token that has one policy.
func (b *bench) asHolderOf(policy string, work func()) {
	management := b.Token
	defer func() { b.Token = management }()
	b.Token = b.one(b.put(token(policy))).SecretID
	work()
}
