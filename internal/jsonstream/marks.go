package jsonstream

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"strconv"
)

// weigh adds up a value's strings and bytes.
func weigh(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer, reflect.Interface:
		return weigh(v.Elem())
	case reflect.Struct:
		eachField(v, func(field reflect.Value) { size += weigh(field) })
	case reflect.Slice:
		if isBytes(v) {
			return v.Len()
		}
		for i := range v.Len() {
			size += weigh(v.Index(i))
		}
	case reflect.Map:
		for members := v.MapRange(); members.Next(); {
			size += weigh(members.Value())
		}
	}
	return size
}

func isBytes(v reflect.Value) bool { return v.Type().Elem().Kind() == reflect.Uint8 }

// eachField visits the exported fields of a struct, and of the unexported ones that it embeds.
func eachField(v reflect.Value, visit func(reflect.Value)) {
	for i := range v.NumField() {
		if field := v.Field(i); field.CanInterface() {
			visit(field)
		} else if field.Kind() == reflect.Struct && v.Type().Field(i).Anonymous {
			eachField(field, visit)
		}
	}
}

// marked returns a copy of a value with marks for its long strings.
func (d *Document) marked(v reflect.Value) reflect.Value {
	if weigh(v) < longString {
		return v
	}
	text := func(part any) string { return base64.StdEncoding.EncodeToString(d.mark(part)) }
	copied := reflect.New(v.Type()).Elem()
	if v.Kind() == reflect.Interface {
		return d.markedAny(v)
	}
	switch value := v.Interface().(type) {
	case json.RawMessage:
		if bytes.ContainsAny(value, "\r\n") {
			return v // for encoding/json to put on one line
		}
		return reflect.ValueOf(json.RawMessage(strconv.Quote(text(value))))
	case json.Marshaler, encoding.TextMarshaler, json.Number:
		return v
	}
	switch v.Kind() {
	case reflect.String:
		copied.SetString(text(v.String()))
	case reflect.Pointer:
		copied.Set(reflect.New(v.Type().Elem()))
		copied.Elem().Set(d.marked(v.Elem()))
	case reflect.Struct:
		copied.Set(v)
		eachField(copied, func(field reflect.Value) { field.Set(d.marked(field)) })
	case reflect.Slice:
		if isBytes(v) {
			copied.SetBytes(d.mark(v.Bytes()))
			break
		}
		copied.Set(reflect.MakeSlice(v.Type(), v.Len(), v.Len()))
		for i := range v.Len() {
			copied.Index(i).Set(d.marked(v.Index(i)))
		}
	case reflect.Map:
		copied.Set(reflect.MakeMap(v.Type()))
		for members := v.MapRange(); members.Next(); {
			copied.SetMapIndex(members.Key(), d.marked(members.Value()))
		}
	}
	return copied
}

// markedAny is marked for an interface, which alone can take a mark in place of a Base64.
func (d *Document) markedAny(v reflect.Value) reflect.Value {
	nested, ok := v.Interface().(Base64)
	if !ok {
		return d.marked(v.Elem())
	}
	inner, err := New(nested.Value)
	d.err = cmp.Or(d.err, err)
	return reflect.ValueOf(d.mark(inner))
}
