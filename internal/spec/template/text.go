package template

import (
	"crypto/hmac"
	"crypto/md5"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"time"

	sockaddr "github.com/hashicorp/go-sockaddr/template"
)

// textFunctions take their text last, so that it can be piped in.
var textFunctions = template.FuncMap{
	"toLower":    strings.ToLower,
	"toUpper":    strings.ToUpper,
	"toTitle":    strings.Title, //nolint:staticcheck // templates count on its idea of a word
	"trimSpace":  strings.TrimSpace,
	"trim":       func(cutset, text string) string { return strings.Trim(text, cutset) },
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"replaceAll": func(old, with, text string) string { return strings.ReplaceAll(text, old, with) },
	"join":       func(separator string, list []string) string { return strings.Join(list, separator) },
	"split":      split,
	"splitToMap": splitToMap,
	"indent":     indent,
	"regexMatch": regexp.MatchString,
	"regexReplaceAll": func(pattern, with, text string) (string, error) {
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return "", err
		}
		return compiled.ReplaceAllString(text, with), nil
	},
	"md5sum":    func(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) },
	"sha256Hex": func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
	"hmacSHA256Hex": func(message, key string) string {
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(message))
		return fmt.Sprintf("%x", mac.Sum(nil))
	},
	"timestamp": timestamp,
	"sockaddr":  hostAddress,
}

func hostAddress(args ...string) (string, error) {
	return sockaddr.Parse("{{" + strings.Join(args, " ") + "}}")
}

func split(separator, text string) []string {
	text = strings.TrimSpace(text)
	if text == "" {
		return []string{}
	}
	return strings.Split(text, separator)
}

func splitToMap(between, within, text string) map[string]string {
	pairs := map[string]string{}
	for _, pair := range split(between, text) {
		if key, value, ok := strings.Cut(pair, within); ok {
			pairs[key] = value
		}
	}
	return pairs
}

// indent leaves empty lines empty.
func indent(width int, text string) (string, error) {
	if width < 0 {
		return "", errors.New("the width must not be negative")
	}
	var out strings.Builder
	for line := range strings.Lines(text) {
		if line != "\n" {
			out.WriteString(strings.Repeat(" ", width))
		}
		out.WriteString(line)
	}
	return out.String(), nil
}

func timestamp(layout ...string) (string, error) {
	switch now := time.Now().UTC(); {
	case len(layout) == 0:
		return now.Format(time.RFC3339), nil
	case len(layout) > 1:
		return "", errors.New("it takes at most one layout")
	case layout[0] == "unix":
		return strconv.FormatInt(now.Unix(), 10), nil
	default:
		return now.Format(layout[0]), nil
	}
}
