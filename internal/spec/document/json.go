package document

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// jsonReader keeps each value's line and the spelling of its text, which HCL's own JSON parser loses.
type jsonReader struct {
	text    []byte
	decoder *json.Decoder
	at      Position
	counted int64 // the offset that at stands for
}

func parseJSON(name string, text []byte) (Value, error) {
	if found := checkJSON(text); found != nil {
		return Value{}, found.in(name)
	}
	r := &jsonReader{text: text, decoder: json.NewDecoder(bytes.NewReader(text)), at: Position{name, 1}}
	r.decoder.UseNumber()
	return r.value(), nil
}

// token cannot fail, since the text has been checked.
func (r *jsonReader) token() json.Token {
	token, _ := r.decoder.Token()
	offset := r.decoder.InputOffset()
	r.at.Line += bytes.Count(r.text[r.counted:offset], []byte("\n"))
	r.counted = offset
	return token
}

func (r *jsonReader) value() Value {
	first := r.token()
	v := Value{At: r.at}
	switch first {
	case nil:
		v.Shape = Null
	case json.Delim('['):
		v.Shape = List
		for r.decoder.More() {
			v.Items = append(v.Items, r.value())
		}
		r.token()
	case json.Delim('{'):
		v.Shape = Object
		for r.decoder.More() {
			key := r.value()
			field := Field{key.Text, r.value()}
			field.At = key.At
			v.Fields = append(v.Fields, field)
		}
		r.token()
	default:
		v.Text, v.Quoted = first.(string)
		if !v.Quoted {
			v.Text = fmt.Sprint(first)
		}
	}
	return v
}
