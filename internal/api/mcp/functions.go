package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// This file is for the functions that `sealbox mcp` offers to the code.

const functionsText = `The code can call these global functions, except in bash or with fresh=true. Use them in loops, and print only what you need. ` +
	`They take and return JSON values, and raise ToolError. help(name) says more; threads run them side by side. ` +
	`In JavaScript, await name({argument: value}).`

const (
	signatureBudget = 12_000 // past it, the rest are only named
	summaryLength   = 160
)

func describeFunctions(functions []client.Tool) string {
	lines, size := []string{functionsText}, 0
	for _, f := range functions {
		line := f.Name
		if size < signatureBudget {
			line += "(" + describeParameters(f.Parameters) + ")"
			if summary, _, _ := strings.Cut(strings.TrimSpace(f.Description), "\n"); summary != "" {
				line += fmt.Sprintf("  # %.*s", summaryLength, summary)
			}
		}
		lines, size = append(lines, line), size+len(line)
	}
	return strings.Join(lines, "\n")
}

var pythonTypes = map[string]string{"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}

// describeParameters words a schema as Python would, in the order of its properties.
func describeParameters(parameters json.RawMessage) string {
	var schema struct {
		Properties json.RawMessage
		Required   []string
	}
	if json.Unmarshal(parameters, &schema) != nil || schema.Properties == nil {
		return "**arguments"
	}
	var words []string
	properties := json.NewDecoder(bytes.NewReader(schema.Properties))
	for _, _ = properties.Token(); properties.More(); {
		key, _ := properties.Token() // the JSON is valid
		var property struct {
			Type string
			Enum []json.RawMessage
		}
		_ = properties.Decode(&property) // a type that is not plain is left out
		word := fmt.Sprint(key)
		if choices, _ := json.Marshal(property.Enum); len(property.Enum) > 0 && len(choices) < summaryLength {
			word += ": Literal" + string(choices)
		} else if kind := pythonTypes[property.Type]; kind != "" {
			word += ": " + kind
		}
		if !slices.Contains(schema.Required, fmt.Sprint(key)) {
			word += " = ..."
		}
		words = append(words, word)
	}
	return strings.Join(words, ", ")
}

// executeWithFunctions runs a call, and answers what it asks of the functions.
func (l *local) executeWithFunctions(ctx context.Context, call engine.Call) (*client.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call.Events = func(event engine.Event) {
		if event.Type != client.EventToolCall {
			return
		}
		go func() {
			send := func(result client.ToolResult) error {
				return l.engine.AnswerTool(ctx, call.Principal, event.ID, result)
			}
			if l.functions.Answer(ctx, event.ToolCall, send) != nil {
				cancel() // the code would wait in vain
			}
		}()
	}
	return l.engine.Execute(ctx, call)
}
