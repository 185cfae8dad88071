//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// store is the directory that stands in for a storage system.
type store string

func (s store) path(parts ...string) string {
	return filepath.Join(string(s), filepath.Join(parts...))
}

// serialize runs one call at a time among all the plugins of a store.
func (s store) serialize(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	lock, err := os.OpenFile(s.path("lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func (s store) addNode(name, zone string, limit int) error {
	err := errors.Join(os.MkdirAll(s.path("nodes", name, "attached"), 0o755), os.WriteFile(s.path("nodes", name, "zone"), []byte(zone), 0o644))
	if err == nil && !exists(s.path("nodes", name, "limit")) {
		err = os.WriteFile(s.path("nodes", name, "limit"), []byte(strconv.Itoa(limit)+"\n"), 0o644)
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// has reports whether there is a volume or a node of a name, which comes from a request.
func (s store) has(kind, name string) bool {
	return filepath.IsLocal(name) && name == filepath.Base(name) && name != "." && exists(s.path(kind, name))
}

func (s store) need(kind, name string) error {
	if !s.has(kind, name) {
		return status.Errorf(codes.NotFound, "there is no %q among the %s", name, kind)
	}
	return nil
}

// words returns what a file holds, which is nothing if it is missing.
func (s store) words(parts ...string) []string {
	text, _ := os.ReadFile(s.path(parts...))
	return strings.Fields(string(text))
}

func (s store) list(parts ...string) (names []string) {
	entries, _ := os.ReadDir(s.path(parts...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (s store) limit(node string) (int, error) {
	limit, err := strconv.Atoi(strings.Join(s.words("nodes", node, "limit"), " "))
	if err != nil {
		return 0, status.Errorf(codes.Internal, "%s does not hold a number", s.path("nodes", node, "limit"))
	}
	return limit, nil
}

func (s store) attachment(node, volume string) string {
	return s.path("nodes", node, "attached", volume)
}

func (s store) attachedTo(volume string) (nodes []string) {
	for _, node := range s.list("nodes") {
		if exists(s.attachment(node, volume)) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
