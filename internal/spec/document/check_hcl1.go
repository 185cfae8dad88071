package document

import (
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"
)

// checkHCL1 checks a file in version 1 of HCL. It returns nil if the parser may have it.
func checkHCL1(text []byte) *fault {
	tokens := scanner.New(text)
	tokens.Error = func(token.Pos, string) {} // the parser reports these
	var (
		last   token.Token
		labels int // the keys in a row: each label nests a block once more
		depth  int
		outer  []int // the depth outside each open bracket
	)
	for next := tokens.Scan(); next.Type != token.EOF; next = tokens.Scan() {
		switch next.Type {
		case token.COMMENT:
			continue
		case token.ILLEGAL:
			if found := stray(next.Pos.Line, []byte(next.Text)); found != nil {
				return found
			}
		case token.HEREDOC:
			if paddedHeredoc.Match(text[min(next.Pos.Offset, len(text)):]) {
				return spaceAfterHeredoc(next.Pos.Line)
			}
		case token.LBRACE, token.LBRACK:
			outer = append(outer, depth)
			depth += max(labels, 1)
		case token.RBRACE, token.RBRACK:
			if last.Type == token.ASSIGN {
				return valueMissing(last)
			}
			if n := len(outer) - 1; n >= 0 {
				outer, depth = outer[:n], outer[n]
			}
		default:
		}
		labels++
		if last.Type == token.ASSIGN || next.Type != token.IDENT && next.Type != token.STRING {
			labels = 0
		}
		if depth > maxNesting {
			return tooDeep(next.Pos.Line)
		}
		last = next
	}
	if last.Type == token.ASSIGN {
		return valueMissing(last)
	}
	return nil
}

// valueMissing is for a key that the parser would drop silently.
func valueMissing(assign token.Token) *fault {
	return faultf(assign.Pos.Line, "a value must follow the =")
}
