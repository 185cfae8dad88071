package supervisor

import (
	"fmt"
	"strconv"

	"github.com/berth-scheduler/berth/client/internal/alloc/allocdir"
)

// ResolveUser finds the account with the given name or number, and describes it in env.
func ResolveUser(name string, env map[string]string) (*User, error) {
	account, err := allocdir.LookupUser(name)
	if err != nil {
		return nil, err
	}
	env["USER"], env["LOGNAME"], env["HOME"] = account.Username, account.Username, account.HomeDir
	groups, err := account.GroupIds()
	if err != nil {
		return nil, fmt.Errorf("list the groups of user %q: %w", name, err)
	}
	var ids []uint32
	for _, digits := range append([]string{account.Uid, account.Gid}, groups...) {
		id, err := strconv.ParseUint(digits, 10, 32)
		if err != nil {
			return nil, fmt.Errorf("read the IDs of user %q: %w", name, err)
		}
		ids = append(ids, uint32(id))
	}
	return &User{UID: ids[0], GID: ids[1], Groups: ids[2:]}, nil
}
