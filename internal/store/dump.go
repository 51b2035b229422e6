package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A database is copied as JSON that names no dialect, so a copy of one kind loads into the other.

// Rows are some of a table's.
type Rows struct {
	Table   string              `json:"table"`
	Columns []string            `json:"columns"`
	Values  [][]json.RawMessage `json:"values"`
}

// rowsBytes is about the size of one Rows.
const rowsBytes = 1 << 20

// A View is the database at one moment, however it changes meanwhile.
type View struct {
	Version int // of its schema
	db      session
}

// View calls read with one. Writers do not wait for it, but SQLite's log grows until it returns.
func (s *Store) View(ctx context.Context, read func(*View) error) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return s.explain(ctx, err)
	}
	defer func() { _ = tx.Rollback() }() // it has changed nothing
	v := &View{db: session{ctx, tx}}
	if err := v.db.row(`SELECT version FROM schema_version`, nil, &v.Version); err != nil {
		return fmt.Errorf("the database is not one that sealbox has used: %w", err)
	}
	if err := knownVersion(v.Version); err != nil {
		return err
	}
	return read(v)
}

func knownVersion(version int) error {
	if known := len(migrations()); version > known || version < 1 {
		return fmt.Errorf("%w: its schema has version %d, and this release knows %d", ErrNewerSchema, version, known)
	}
	return nil
}

// CheckSchema refuses an attached store whose schema is not today's.
func (s *Store) CheckSchema(ctx context.Context) error {
	return s.View(ctx, func(v *View) error {
		if v.Version < len(migrations()) {
			return errors.New("the database is an older release's: this release's server brings it up to date as it starts")
		}
		return nil
	})
}

// tablesAt returns those of a schema's version that a copy has. They are read from the migrations, so that a new one cannot be forgotten.
func tablesAt(version int) (tables []string) {
	created := regexp.MustCompile(`CREATE TABLE (\w+)`)
	for _, step := range migrations()[:version] {
		for _, match := range created.FindAllStringSubmatch(step.sql, -1) {
			tables = append(tables, match[1])
		}
	}
	return slices.DeleteFunc(tables, func(table string) bool { return table == "replicas" || table == "files" && version > 1 })
}

// columns returns a table's, and for each a place that holds its values. The ledger's position is left to the database.
func (s session) columns(table string) (names []string, places []any, err error) {
	rows, err := s.QueryContext(s.ctx, `SELECT * FROM `+table+` LIMIT 0`)
	if err != nil {
		return nil, nil, err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	for _, column := range types {
		var place any
		switch column.DatabaseTypeName() {
		case "TEXT":
			place = new(string)
		case "BLOB", "BYTEA":
			place = new([]byte)
		case "BOOLEAN", "BOOL":
			place = new(bool)
		default:
			place = new(int64)
		}
		if column.Name() != "position" {
			names, places = append(names, column.Name()), append(places, place)
		}
	}
	return names, places, errors.Join(err, rows.Err())
}

// Dump passes all rows to emit. Encrypted values stay so.
func (v *View) Dump(emit func(*Rows) error) error {
	for _, table := range tablesAt(v.Version) {
		if err := v.dumpTable(table, emit); err != nil {
			return err
		}
	}
	return nil
}

func (v *View) dumpTable(table string, emit func(*Rows) error) error {
	columns, places, err := v.db.columns(table)
	if err != nil {
		return err
	}
	query := `SELECT ` + strings.Join(columns, ", ") + ` FROM ` + table
	if table == "ledger" {
		query += ` ORDER BY position`
	}
	batch, size := &Rows{Table: table, Columns: columns}, 0
	err = v.db.each(query, nil, func(rows *sql.Rows) error {
		if err := rows.Scan(places...); err != nil {
			return err
		}
		row := make([]json.RawMessage, len(places))
		for i, place := range places {
			row[i], _ = json.Marshal(place) // strings, bytes and numbers always encode
			size += len(row[i])
		}
		if batch.Values = append(batch.Values, row); size < rowsBytes {
			return nil
		}
		defer func() { batch.Values, size = nil, 0 }()
		return emit(batch)
	})
	if err != nil || len(batch.Values) == 0 {
		return err
	}
	return emit(batch)
}
