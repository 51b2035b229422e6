package native

import (
	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/grading"
)

func grade(x *exchange, request *client.GradeRequest) (*client.Grading, error) {
	if x.given["code"] == nil {
		return nil, door.Invalidf(`the field "code" is required`)
	}
	// Without it, a solution that prints nothing would pass.
	cases, _ := x.given["cases"].([]any)
	for i, each := range cases {
		if fields, _ := each.(object); fields["stdout"] == nil {
			return nil, door.Invalidf(`the field "cases[%d].stdout" is required`, i)
		}
	}
	return grading.Grade(x.r.Context(), x.Engine, x.Principal, request)
}
