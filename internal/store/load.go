package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
)

// ErrNotEmpty is the error for loading into a database that has tables.
var ErrNotEmpty = errors.New("the database is not empty")

// CheckEmpty returns ErrNotEmpty if an attached store has any table, as one does that a server is using.
func (s *Store) CheckEmpty(ctx context.Context) error { return s.checkEmpty(session{ctx, s.db}) }

func (s *Store) checkEmpty(db session) error {
	var tables int
	if err := db.row(s.dialect.CountTables(), nil, &tables); err != nil {
		return s.explain(db.ctx, err)
	}
	if tables > 0 {
		return ErrNotEmpty
	}
	return nil
}

// Load fills an attached, empty store with a Dump of a schema's version, and brings that up to date.
// It is one transaction, which check can still refuse: after any error the database is as empty as it was.
func (s *Store) Load(ctx context.Context, version int, dump iter.Seq2[*Rows, error], check func(*View) error) error {
	if err := knownVersion(version); err != nil {
		return err
	}
	return s.transact(ctx, func(db session) error {
		if lock := s.dialect.SchemaLock(); lock != "" {
			if _, err := db.exec(lock); err != nil {
				return err
			}
		}
		if err := s.checkEmpty(db); err != nil {
			return err
		}
		if err := s.applyMigrations(db, migrations()[:version]); err != nil {
			return err
		}
		for rows, err := range dump {
			if err == nil {
				err = db.insert(rows, version)
			}
			if err != nil {
				return err
			}
		}
		if err := s.applyMigrations(db, migrations()); err != nil {
			return err
		}
		// The former holders may still be running, on the original.
		for _, table := range []string{"sandboxes", "running", "answers"} {
			if _, err := db.exec(`UPDATE ` + table + ` SET holder = '' WHERE holder <> ''`); err != nil {
				return err
			}
		}
		return check(&View{len(migrations()), db})
	})
}

// insert trusts nothing of rows: the statement has only the schema's own names.
func (s session) insert(rows *Rows, version int) error {
	if !slices.Contains(tablesAt(version), rows.Table) {
		return fmt.Errorf("there is no table %.40q", rows.Table)
	}
	columns, places, err := s.columns(rows.Table)
	if err != nil {
		return err
	}
	if !slices.Equal(columns, rows.Columns) {
		return fmt.Errorf("the table %s has other columns", rows.Table)
	}
	marks := make([]string, len(columns))
	for i := range marks {
		marks[i] = fmt.Sprint("$", i+1)
	}
	statement, err := s.querier.(*sql.Tx).PrepareContext(s.ctx,
		`INSERT INTO `+rows.Table+` (`+strings.Join(columns, ", ")+`) VALUES (`+strings.Join(marks, ", ")+`)`)
	if err != nil {
		return err
	}
	defer statement.Close()
	for _, row := range rows.Values {
		values, err := decodeRow(row, places)
		if err == nil {
			_, err = statement.ExecContext(s.ctx, values...)
		}
		if err != nil {
			return fmt.Errorf("a row of %s: %w", rows.Table, err)
		}
	}
	return nil
}

func decodeRow(row []json.RawMessage, places []any) (values []any, err error) {
	if len(row) != len(places) {
		return nil, errors.New("it has another count of values")
	}
	for i, place := range places {
		value := reflect.ValueOf(place).Elem()
		if value.SetZero(); value.Kind() == reflect.Slice && string(row[i]) == "null" {
			value.SetBytes([]byte{}) // a driver reads no bytes as nil, and would write that as NULL
		} else if err := json.Unmarshal(row[i], place); err != nil {
			return nil, err
		}
		values = append(values, value.Interface())
	}
	return values, nil
}

// MarkSaved notes that a sandbox's saved variables are all that it had, if its chain still ends at head.
func (v *View) MarkSaved(sandbox, head string) error {
	_, err := v.db.exec(`UPDATE sandboxes SET live = FALSE WHERE id = $1 AND head = $2`, sandbox, head)
	return err
}
