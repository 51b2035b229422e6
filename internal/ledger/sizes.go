package ledger

import "context"

// AddAnswerSizes adds the bytes of each tenant's kept answers to its total.
func (l *Ledger) AddAnswerSizes(ctx context.Context, byTenant map[string]int64) error {
	answers, err := l.Store.Answers(ctx)
	for _, answer := range answers {
		byTenant[answer.Tenant] += answer.Bytes + l.answersUntil(answer.ExpiresAt).Size(answer.Name)
	}
	return err
}
