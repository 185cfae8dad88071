package document

import (
	"bytes"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	// maxOperators keeps the parser within its stack.
	maxOperators = 100_000
	// maxTokens bounds its memory: a token may be one byte of text, and takes a hundred.
	maxTokens = 500_000
	// maxJoining is how many bytes it may copy to join the lines of heredocs, which takes some seconds.
	maxJoining = 32 << 30
)

// checkHCL2 checks a file or an expression in version 2 of HCL. It returns nil if the parser may have it.
func checkHCL2(text []byte) *fault {
	// The lexer cannot be stopped, so it is given more only while it has not made too much.
	for size := maxTokens; ; size += maxTokens {
		tokens, _ := hclsyntax.LexConfig(text[:min(size, len(text))], "", hcl.InitialPos)
		if len(tokens) > maxTokens {
			return faultf(tokens[maxTokens].Range.Start.Line, "the file is too complex: it may have %d tokens", maxTokens)
		}
		if size >= len(text) {
			return checkTokens(text, tokens)
		}
	}
}

// checkTokens applies the limits, and finds an unclosed heredoc, which HCL reports at the file's end.
func checkTokens(text []byte, tokens hclsyntax.Tokens) *fault {
	depth, operators := 0, 0
	var heredocs hclsyntax.Tokens
	unclosedQuote := false // after one, the lexer takes strings for code
	for _, token := range tokens {
		line := token.Range.Start.Line
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen,
			hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
			operators++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenOHeredoc:
			heredocs = append(heredocs, token)
		case hclsyntax.TokenCHeredoc:
			heredocs = heredocs[:max(len(heredocs)-1, 0)]
		case hclsyntax.TokenQuotedNewline:
			operators++
			unclosedQuote = true
		case hclsyntax.TokenInvalid:
			operators++
			if found := stray(line, token.Bytes); found != nil && !unclosedQuote {
				return found
			}
		case hclsyntax.TokenLessThan:
			operators++
			if paddedHeredoc.Match(text[token.Range.Start.Byte:]) {
				return spaceAfterHeredoc(line)
			}
		case hclsyntax.TokenNumberLit:
			if hugeExponent.Match(token.Bytes) {
				return hugeNumber(line)
			}
		case hclsyntax.TokenIdent, hclsyntax.TokenNewline, hclsyntax.TokenComment, hclsyntax.TokenComma, hclsyntax.TokenEqual,
			hclsyntax.TokenOQuote, hclsyntax.TokenCQuote, hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit:
		default:
			operators++
		}
		if depth > maxNesting {
			return tooDeep(line)
		}
		if operators > maxOperators {
			return faultf(line, "the file is too complex: it may have %d brackets and operators", maxOperators)
		}
	}
	if len(heredocs) > 0 {
		marker := bytes.TrimLeft(bytes.TrimSpace(heredocs[0].Bytes), "<-")
		return faultf(heredocs[0].Range.Start.Line, "the heredoc that opens here never ends: close it with %s on a line of its own", marker)
	}
	return checkJoining(tokens)
}

// checkJoining bounds the parser's time, which grows with the square of a text's lines:
// for each that it joins to the one before, it copies that text and its list of parts.
func checkJoining(tokens hclsyntax.Tokens) *fault {
	const partSize = 16
	var open []int // where each text starts in tokens
	var copied int64
	for i, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOHeredoc, hclsyntax.TokenOQuote:
			open = append(open, i)
		case hclsyntax.TokenCHeredoc, hclsyntax.TokenCQuote:
			open = open[:max(len(open)-1, 0)]
		case hclsyntax.TokenStringLit, hclsyntax.TokenQuotedLit:
			if len(open) == 0 || tokens[i-1].Type != token.Type {
				continue
			}
			first := open[len(open)-1]
			start := tokens[first].Range.Start
			copied += int64(token.Range.Start.Byte - start.Byte + partSize*(i-first))
			if copied > maxJoining {
				return faultf(start.Line, "the text that starts here is too long to parse: split it, or keep it in a file of its own")
			}
		default:
		}
	}
	return nil
}
