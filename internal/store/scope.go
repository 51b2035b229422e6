package store

import "fmt"

// A Scope is some owners. The zero one is nobody, as no tenant's name is empty.
type Scope struct {
	Owner
	AllSubjects bool // of the tenant
	AllTenants  bool
}

// Covers reports whether an owner is among them.
func (s Scope) Covers(o Owner) bool {
	return s.AllTenants || s.Tenant != "" && o.Tenant == s.Tenant && (s.AllSubjects || o.Subject == s.Subject)
}

// where returns Covers as SQL, and a query's arguments with its own added.
func (s Scope) where(args ...any) (condition string, all []any) {
	switch n := len(args); {
	case s.AllTenants:
		return "TRUE", args
	case s.AllSubjects:
		return fmt.Sprintf("tenant = $%d", n+1), append(args, s.Tenant)
	default:
		return fmt.Sprintf("tenant = $%d AND subject = $%d", n+1, n+2), append(args, s.Tenant, s.Subject)
	}
}
