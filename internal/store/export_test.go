package store

import "context"

var SchemaVersion = len(migrations())

// MigrateFurther applies the steps of a release that is yet to come.
func (s *Store) MigrateFurther(ctx context.Context, steps ...string) error {
	all := migrations()
	for _, step := range steps {
		all = append(all, migration{sql: step})
	}
	return s.migrate(ctx, all)
}

// Text returns what a query's one column holds, row by row.
func (s *Store) Text(ctx context.Context, query string) ([]string, error) {
	return list(ctx, s, scanText, query)
}

// RepeatStep applies the step to a version again, once a test has undone it.
func (s *Store) RepeatStep(ctx context.Context, version int) error {
	return s.MigrateFurther(ctx, migrations()[version-1].sql)
}
