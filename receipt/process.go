package receipt

import "fmt"

// OpenProcess reads the JSON that describes an ended process. It returns its
// receipt if a trusted key signed that, and it covers the id and the ending.
// The rest of the description is not signed.
func OpenProcess(data []byte, trusted []Key) (*Receipt, error) {
	value, err := parse(data)
	o := objectAt("", value, &err)
	signed := o.take("receipt")
	if err != nil {
		return nil, err
	}
	envelope, err := envelopeOf(signed)
	if err != nil {
		return nil, err
	}
	r, err := Open(envelope, trusted)
	if err != nil {
		return nil, err
	}
	if r.Kind != KindProcessEnd {
		return nil, &MismatchError{"receipt", fmt.Sprintf("records a %s, not the end of a process", r.Kind)}
	}
	seen := &r.Observed
	o.equal("id", seen.Process)
	o.equal("status", seen.Status)
	o.equalIf(seen.ExitCode != nil, "exit_code", seen.ExitCode)
	o.equalIf(seen.Signal != 0, "signal", seen.Signal)
	o.equalIf(seen.LimitHit != "", "limit_hit", seen.LimitHit)
	o.equalIf(seen.Reason != "", "reason", seen.Reason)
	o.equalIf(seen.OutputLeftOpen, "output_left_open", true)
	o.equalIf(len(seen.Network) > 0, "network", seen.Network)
	for _, key := range []string{"pid", "command", "terminal", "started_at", "output"} {
		delete(o.members, key)
	}
	if o.end(); err != nil {
		return nil, err
	}
	return r, nil
}
