package cli

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/engine"
	"github.com/sealbox-dev/sealbox/internal/grading"
	"github.com/sealbox-dev/sealbox/internal/home"
	"github.com/sealbox-dev/sealbox/internal/store"
)

func (f *gradeFlags) local(ctx context.Context) (_ grader, done func(), err error) {
	h, err := home.Open()
	if err != nil {
		return nil, nil, err
	}
	config, _, err := f.engine.config(ctx, h)
	if err != nil {
		return nil, nil, err
	}
	config.Preload = []string{"numpy"} // the other libraries take seconds to load, and few solutions use them
	e, err := engine.New(config)
	if err != nil {
		return nil, nil, errors.Join(err, config.Backend.Close())
	}
	who := engine.Principal{Owner: store.Owner{Tenant: localTenant, Subject: f.server.subject}}
	return func(ctx context.Context, request client.GradeRequest) (*client.Grading, []byte, error) {
		got, err := grading.Grade(ctx, e, who, &request)
		if err != nil {
			return nil, nil, err
		}
		encoded, err := json.Marshal(got)
		return got, encoded, err
	}, func() { _ = e.Close() }, nil
}
