package jobtemplate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"
)

// These keep the stack small, since its overflow would end the agent.
const (
	// maxActions is all that limits how deep the parser goes.
	maxActions = 50_000
	// maxNesting is for blocks and parentheses in one template. Each "else if" counts.
	maxNesting = 250
	// maxCalls is for templates that run within each other.
	maxCalls = 100
)

// The functions that guard adds calls of. The parser does not know them.
const (
	enterCall  = "enterTemplate"
	leaveCall  = "leaveTemplate"
	printValue = "printValue"
	meterValue = "meterValue"
)

var (
	errTooManyActions = fmt.Errorf("the template has more than %d actions: split it, or use range", maxActions)
	errTooNested      = fmt.Errorf("blocks or parentheses are nested more than %d deep", maxNesting)
	errTooManyCalls   = fmt.Errorf("templates are nested more than %d deep", maxCalls)
)

func (t Template) actions() int { return strings.Count(t.Text, cmp.Or(t.LeftDelim, "{{")) }

func (r *rendering) guardFunctions() template.FuncMap {
	return template.FuncMap{
		enterCall: r.enter, leaveCall: r.leave, printValue: printable, meterValue: r.chargeFor,
		"eq": equal, "ne": unequal,
	}
}

func (r *rendering) enter() (string, error) {
	if r.depth++; r.depth > maxCalls {
		return "", errTooManyCalls
	}
	return "", nil
}

func (r *rendering) leave() string {
	r.depth--
	return ""
}

// guard has a template count its calls of others, and weigh what it prints. Each
// call and each turn of a loop also writes an empty text, so that the output can
// end a template that would go on for ever.
func guard(list *parse.ListNode, depth int) error {
	if list == nil {
		return nil
	}
	guarded := []parse.Node{&parse.TextNode{NodeType: parse.NodeText}}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		nodes := []parse.Node{node}
		switch node := node.(type) {
		case *parse.IfNode:
			branch = node.BranchNode
		case *parse.RangeNode:
			branch = node.BranchNode
		case *parse.WithNode:
			branch = node.BranchNode
		case *parse.TemplateNode:
			branch.Pipe, nodes = node.Pipe, []parse.Node{action(enterCall, node.Pos), node, action(leaveCall, node.Pos)}
		case *parse.ActionNode:
			if branch.Pipe = node.Pipe; len(node.Pipe.Decl) == 0 {
				node.Pipe.Cmds = append(node.Pipe.Cmds, command(printValue, node.Pos))
			}
		}
		if tooNested(branch.Pipe, depth) {
			return errTooNested
		}
		meterMethods(branch.Pipe)
		if err := cmp.Or(guard(branch.List, depth+1), guard(branch.ElseList, depth+1)); err != nil {
			return err
		}
		guarded = append(guarded, nodes...)
	}
	list.Nodes = guarded
	return nil
}

func tooNested(pipe *parse.PipeNode, depth int) bool {
	if pipe == nil || depth > maxNesting {
		return pipe != nil
	}
	return slices.ContainsFunc(parenthesized(pipe), func(inner *parse.PipeNode) bool { return tooNested(inner, depth+1) })
}

// parenthesized returns the pipelines that are directly within another.
func parenthesized(pipe *parse.PipeNode) (pipes []*parse.PipeNode) {
	for _, command := range pipe.Cmds {
		for _, arg := range command.Args {
			if chain, ok := arg.(*parse.ChainNode); ok {
				arg = chain.Node
			}
			if inner, ok := arg.(*parse.PipeNode); ok {
				pipes = append(pipes, inner)
			}
		}
	}
	return pipes
}

// meterMethods charges for what methods make of their arguments: a time's Format can double a text.
func meterMethods(pipe *parse.PipeNode) {
	if pipe == nil {
		return
	}
	for _, inner := range parenthesized(pipe) {
		meterMethods(inner)
	}
	var metered []*parse.CommandNode
	for i, call := range pipe.Cmds {
		metered = append(metered, call)
		// scratch.Get makes nothing, and is called in loops over large values.
		if name := lastField(call.Args[0]); name != "" && name != "Get" && (i > 0 || len(call.Args) > 1) {
			metered = append(metered, command(meterValue, call.Pos))
		}
	}
	pipe.Cmds = metered
}

// lastField returns the name of the field or method that a node ends in, if it does.
func lastField(node parse.Node) string {
	var names []string
	switch node := node.(type) {
	case *parse.FieldNode:
		names = node.Ident
	case *parse.ChainNode:
		names = node.Field
	case *parse.VariableNode:
		names = node.Ident[1:]
	}
	if len(names) == 0 {
		return ""
	}
	return names[len(names)-1]
}

func command(function string, at parse.Pos) *parse.CommandNode {
	return &parse.CommandNode{NodeType: parse.NodeCommand, Pos: at, Args: []parse.Node{parse.NewIdentifier(function).SetPos(at)}}
}

func action(function string, at parse.Pos) parse.Node {
	pipe := &parse.PipeNode{NodeType: parse.NodePipe, Pos: at, Cmds: []*parse.CommandNode{command(function, at)}}
	return &parse.ActionNode{NodeType: parse.NodeAction, Pos: at, Pipe: pipe}
}
