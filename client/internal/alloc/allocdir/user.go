package allocdir

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// Owner is whom a file is given to. An ID of -1 stays the agent's.
type Owner struct{ UID, GID int }

// Agent leaves a file with the agent.
var Agent = Owner{-1, -1}

// LookupUser finds the account with the given name or number.
func LookupUser(name string) (*user.User, error) {
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
		if err != nil {
			return nil, fmt.Errorf("user %q does not exist on this node", name)
		}
	}
	return account, nil
}

// LookupOwner reads a task's user, as USER or USER:GROUP. A number needs no
// account. A name in an image means nothing on the node.
func LookupOwner(name string, view View) (Owner, error) {
	if name == "" {
		return Agent, nil
	}
	name, group, _ := strings.Cut(name, ":")
	owner := Agent
	if uid, err := strconv.ParseUint(name, 10, 31); err == nil {
		owner.UID = int(uid)
	} else if view == InImage && name != "root" {
		return Agent, fmt.Errorf("user %q is the image's, and the node does not know its number: set user to the number", name)
	}
	if account, err := LookupUser(name); err == nil {
		uid, uidErr := strconv.Atoi(account.Uid)
		gid, gidErr := strconv.Atoi(account.Gid)
		owner = (Owner{uid, gid})
		if uidErr != nil || gidErr != nil {
			return Agent, errors.Join(uidErr, gidErr)
		}
	} else if owner == Agent {
		return Agent, err
	}
	if gid, err := strconv.ParseUint(group, 10, 31); err == nil {
		owner.GID = int(gid)
	}
	return owner, nil
}

func (o Owner) take(chown func(uid, gid int) error) error {
	if o == Agent {
		return nil
	}
	if err := chown(o.UID, o.GID); err != nil && o.UID != os.Geteuid() {
		return fmt.Errorf("give the file to %d:%d, which needs an agent that runs as root: %w", o.UID, o.GID, err)
	}
	return nil
}
