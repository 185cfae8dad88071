package place

import (
	"fmt"
	"slices"

	"github.com/berth-scheduler/berth/internal/auth/consent"
	"github.com/berth-scheduler/berth/internal/spec/driver/drivers"
	structs "github.com/berth-scheduler/berth/nomad-structs"
	"github.com/berth-scheduler/berth/scheduler/internal/match"
)

// taskForecast is what one task will ask of its node.
type taskForecast struct {
	name string
	*drivers.Forecast
}

func (t taskForecast) check() check {
	asker := fmt.Sprintf("task %q", t.name)
	if len(t.NodeReferences) == 0 {
		return consentCheck(asker, t.Needs(nil))
	}
	made := consentCheckBy(asker, func(node *structs.Node) []consent.Need {
		return t.Needs(func(reference string) (string, bool) { return match.Value(node, reference) })
	})
	made.unique = slices.ContainsFunc(t.NodeReferences, match.Unique)
	return made
}

func consentCheck(asker string, needs []consent.Need) check {
	return consentCheckBy(asker, func(*structs.Node) []consent.Need { return needs })
}

// consentCheckBy is not the job's choice of nodes, so what runs stays when a node withdraws its consent.
func consentCheckBy(asker string, needsOn func(*structs.Node) []consent.Need) check {
	refusal := func(node *structs.Node) *consent.Need {
		return consent.Attributes(node.Attributes).Refusal(needsOn(node))
	}
	return check{
		cause:  cause{reason: structs.ReasonNodeForbids},
		passes: func(e *entry) bool { return refusal(e.node) == nil },
		explain: func(node *structs.Node) cause {
			return forbidden(asker, refusal(node))
		},
	}
}

func forbidden(asker string, need *consent.Need) cause {
	return cause{reason: structs.ReasonNodeForbids, subject: string(need.Setting), detail: asker + ": " + need.What}
}

func securityGroupCheck(groups []string) check {
	made := consentCheckBy("the group", func(node *structs.Node) []consent.Need { return consent.SecurityGroupNeeds(groups, node) })
	made.unique = true // a class says nothing of its nodes' own groups
	return made
}

// withheld says why a job may not choose a pool on a node, or returns the zero cause.
func (n need) withheld(p *pool, node *structs.Node) cause {
	if !n.chosen {
		return cause{}
	}
	if need := consent.Attributes(node.Attributes).Refusal(consent.SubnetNeeds(p.Subnet, node)); need != nil {
		return forbidden("the group", need)
	}
	return cause{}
}

func (c cause) consentMessage() (message, remedy string) {
	message = fmt.Sprintf("%s is not allowed by the node's %s", c.detail, c.subject)
	return message, consent.Setting(c.subject).Remedy() + ", or change the job"
}
