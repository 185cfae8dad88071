package membership

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/feature"
	"github.com/berth-scheduler/berth/internal/transport/rpc"
)

func TestTheCommonLevelIsTheLowestOfServersThatAllAnswer(t *testing.T) {
	current := Member{Member: rpc.Member{Name: "new", Address: "a", FeatureLevel: feature.Latest}, Alive: true}
	old := Member{Member: rpc.Member{Name: "old", Address: "b", FeatureLevel: feature.First}, Alive: true}
	silent := Member{Member: rpc.Member{Address: "c", FeatureLevel: feature.Latest}}
	must.Eq(t, feature.Latest, CommonLevel([]Member{current, current}))
	must.Eq(t, feature.First, CommonLevel([]Member{current, old}))
	must.Eq(t, feature.First, CommonLevel([]Member{current, silent}))

	steps := upgradeSteps([]Member{current, old, silent}, feature.Latest)
	must.Len(t, 2, steps)
	must.StrContains(t, steps[0], `upgrade server "old"`)
	must.StrContains(t, steps[1], "start the server at c")
}
