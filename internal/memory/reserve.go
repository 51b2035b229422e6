package memory

// Reserve charges a tenant for what no request holds. It never waits or overdraws,
// and returns nil if there is no room. A nil budget has no bound.
func (b *Budget) Reserve(tenant string, bytes int64) (release func()) {
	if b == nil {
		return func() {}
	}
	a := &Account{budget: b, tenant: tenant}
	defer a.lock()()
	if !b.try(&charge{account: a, use: Body, bytes: bytes}) {
		return nil
	}
	return a.Close
}
