package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/berth-scheduler/berth/internal/spec/document"
)

// jsonReader keeps each value's line, which HCL's own JSON parser loses.
type jsonReader struct {
	path    string
	text    []byte
	decoder *json.Decoder
}

func parseJSON(path string, text []byte) (value, error) {
	if fault := document.CheckJSON(text); fault != nil {
		return value{}, origin{path, fault.Line}.errorf("%s", fault.Cause)
	}
	r := &jsonReader{path: path, text: text, decoder: json.NewDecoder(bytes.NewReader(text))}
	r.decoder.UseNumber()
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		at := origin{path, 0}
		if wrong, ok := errors.AsType[*json.SyntaxError](err); ok {
			at = r.origin(wrong.Offset)
		}
		return value{}, at.errorf("this is not valid JSON: %w", err)
	}
	result, _, err := r.value()
	return result, err
}

func (r *jsonReader) origin(offset int64) origin {
	return origin{r.path, 1 + bytes.Count(r.text[:offset], []byte("\n"))}
}

// value reads the next value, and reports false for null, which sets nothing.
func (r *jsonReader) value() (value, bool, error) {
	first, err := r.decoder.Token()
	if err != nil || first == nil {
		return value{shape: object}, false, err
	}
	result := value{at: r.origin(r.decoder.InputOffset())}
	switch first {
	case json.Delim('['):
		result.shape = list
	case json.Delim('{'):
		result.shape = object
	default:
		result.text = fmt.Sprint(first)
		return result, true, nil
	}
	for r.decoder.More() {
		if err := r.member(&result); err != nil {
			return value{}, false, err
		}
	}
	_, err = r.decoder.Token()
	return result, true, err
}

func (r *jsonReader) member(parent *value) error {
	if parent.shape == list {
		item, present, err := r.value()
		if present {
			parent.items = append(parent.items, item)
		}
		return err
	}
	name, err := r.decoder.Token()
	if err != nil {
		return err
	}
	inner, present, err := r.value()
	if present {
		parent.fields = append(parent.fields, field{fmt.Sprint(name), inner})
	}
	return err
}
