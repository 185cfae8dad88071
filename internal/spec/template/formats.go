package template

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"text/template"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v2"
)

var formatFunctions = template.FuncMap{
	"base64Encode":    encoder(base64.StdEncoding),
	"base64Decode":    decoder(base64.StdEncoding),
	"base64URLEncode": encoder(base64.URLEncoding),
	"base64URLDecode": decoder(base64.URLEncoding),

	"parseBool":  scalar(strconv.ParseBool),
	"parseFloat": scalar(func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }),
	"parseInt":   scalar(func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }),
	"parseUint":  scalar(func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }),
	"parseJSON":  document(json.Unmarshal),
	"parseYAML":  document(yaml.Unmarshal),

	"toJSON":                jsonWriter("", true),
	"toJSONPretty":          jsonWriter("  ", true),
	"toUnescapedJSON":       jsonWriter("", false),
	"toUnescapedJSONPretty": jsonWriter("  ", false),
	"toYAML":                writer(writeYAML),
	"toTOML":                writer(func(out io.Writer, value any) error { return toml.NewEncoder(out).Encode(value) }),
}

func encoder(encoding *base64.Encoding) func(string) string {
	return func(text string) string { return encoding.EncodeToString([]byte(text)) }
}

func decoder(encoding *base64.Encoding) func(string) (string, error) {
	return func(text string) (string, error) {
		decoded, err := encoding.DecodeString(text)
		return string(decoded), err
	}
}

// scalar reads an empty text as the zero value.
func scalar[T any](parse func(string) (T, error)) func(string) (T, error) {
	return func(text string) (zero T, err error) {
		if text == "" {
			return zero, nil
		}
		return parse(text)
	}
}

// document reads an empty text as an empty map.
func document(unmarshal func([]byte, any) error) func(string) (any, error) {
	return func(text string) (value any, err error) {
		if text == "" {
			return map[string]any{}, nil
		}
		err = unmarshal([]byte(text), &value)
		return value, err
	}
}

func writer(encode func(io.Writer, any) error) func(any) (string, error) {
	return func(value any) (string, error) {
		var text strings.Builder
		err := encode(&text, value)
		return strings.TrimSpace(text.String()), err
	}
}

func writeYAML(out io.Writer, value any) error {
	encoder := yaml.NewEncoder(out)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return encoder.Close()
}

func jsonWriter(indent string, escapeHTML bool) func(any) (string, error) {
	return writer(func(out io.Writer, value any) error {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", indent)
		encoder.SetEscapeHTML(escapeHTML)
		return encoder.Encode(value)
	})
}
