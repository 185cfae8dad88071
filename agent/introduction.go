package agent

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/berth-scheduler/berth/internal/base/textfile"
)

// introduction returns where the client gets its token. The file is read for each
// registration, so a node that was refused joins once it has one, with no restart.
func (a *Agent) introduction(stateDir string) func(context.Context) (string, error) {
	c := a.config
	return func(ctx context.Context) (string, error) {
		switch {
		case a.server != nil && c.Server.Introduction.Enforced(): // it has the signing key anyway
			return a.server.Nodes.Introduce(ctx, c.Node.NodeName, c.Node.NodePool, 0)
		case c.IntroToken != "":
			return tokenIn(c.IntroToken), nil
		}
		text, err := textfile.Read(filepath.Join(stateDir, "intro_token.jwt"))
		if errors.Is(err, fs.ErrNotExist) {
			return "", nil
		}
		return tokenIn(string(text)), err
	}
}

// tokenIn takes the last line, since `nomad node intro create` prints a heading first.
func tokenIn(text string) string {
	text = strings.TrimSpace(text)
	return strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
}
