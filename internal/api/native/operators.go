package native

import (
	"net/http"
	"time"

	"github.com/sealbox-dev/sealbox/client"
	"github.com/sealbox-dev/sealbox/internal/api"
	"github.com/sealbox-dev/sealbox/internal/api/door"
	"github.com/sealbox-dev/sealbox/internal/engine"
)

// OperatorRoutes returns the routes for a listener that only the server's operator
// can reach. They take no token, and their scope is every tenant.
func OperatorRoutes(service *api.Service) (routes []api.Route) {
	for _, op := range append(operations(), define(http.MethodPost, "/checkpoint", "", "", checkpoint, forOperators)) {
		if op.forOperators {
			routes = append(routes, op.route(service, engine.Scope{AllTenants: true}))
		}
	}
	return routes
}

func forOperators(op *operation) { op.forOperators = true }

func inPeriod(op *operation) {
	takes("since", "string", "Leaves out what came before this time, in RFC 3339.")(op)
	takes("until", "string", "Leaves out what came at this time or later.")(op)
}

func (x *exchange) period() (period client.Period, err error) {
	for name, at := range map[string]*time.Time{"since": &period.Since, "until": &period.Until} {
		given := x.query[name]
		if len(given) == 0 {
			continue
		}
		// The zero time stands for none, and the store counts from 1970.
		if *at, err = time.Parse(time.RFC3339, given[0]); err != nil || len(given) > 1 || at.Year() > 9998 {
			return period, door.Invalidf("%s must be one time in RFC 3339, such as 2026-01-31T09:00:00Z; in a URL, write + as %%2B", name)
		}
		if earliest := time.UnixMilli(1); at.Before(earliest) {
			*at = earliest
		}
	}
	if !period.Until.IsZero() && period.Until.Before(period.Since) {
		return period, door.Invalidf("until is before since")
	}
	return period, nil
}

func getActivity(x *exchange, _ *nothing) (client.ActivityReport, error) {
	return x.Engine.Activity(x.r.Context(), x.scope)
}

func getExecution(x *exchange, _ *nothing) (client.Activity, error) {
	return x.Engine.Execution(x.r.Context(), x.scope, x.id())
}

func getUsage(x *exchange, _ *nothing) (client.UsageReport, error) {
	period, err := x.period()
	if err != nil {
		return client.UsageReport{}, err
	}
	return x.Engine.Usage(x.r.Context(), x.scope, period)
}

func listOwnReceipts(x *exchange, _ *nothing) (ReceiptPage, error) {
	period, err := x.period()
	if err != nil {
		return ReceiptPage{}, err
	}
	return receiptPage(x.Engine.Receipts(x.r.Context(), x.Principal, period, x.page))
}

func checkpoint(x *exchange, _ *nothing) (nothing, error) {
	return nothing{}, x.Engine.Checkpoint(x.r.Context())
}
