package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ErrNewerSchema is Open's error for a database that a later release has used.
var ErrNewerSchema = errors.New("the database was written by a newer sealbox")

// A migration is SQL, and then any work that SQL cannot do.
type migration struct {
	sql  string
	then func(session) error
}

// migrations lists the steps from an empty database to today's schema, whose
// version is their count. Add steps; never change one that was released.
// Times are milliseconds since 1970, and 0 is none.
func migrations() []migration {
	return []migration{{sql: `
CREATE TABLE tokens (
	hash            {bytes} PRIMARY KEY,
	id              {text} NOT NULL UNIQUE,
	name            {text} NOT NULL,
	tenant          {text} NOT NULL,
	subject         {text} NOT NULL,
	require_subject BOOLEAN NOT NULL,
	admin           BOOLEAN NOT NULL,
	state           {text} NOT NULL,
	created_at      BIGINT NOT NULL,
	revoked_at      BIGINT NOT NULL
);
CREATE TABLE sandboxes (
	id         {text} PRIMARY KEY,
	tenant     {text} NOT NULL,
	subject    {text} NOT NULL,
	created_at BIGINT NOT NULL,
	expires_at BIGINT NOT NULL,
	holder     {text} NOT NULL,
	epoch      BIGINT NOT NULL,
	head       {text} NOT NULL,
	sequence   BIGINT NOT NULL,
	generation BIGINT NOT NULL,
	live       BOOLEAN NOT NULL,
	lost       BOOLEAN NOT NULL,
	spec       {bytes}
);
CREATE INDEX sandboxes_by_owner ON sandboxes (tenant, subject, id);
CREATE INDEX sandboxes_by_tenant ON sandboxes (tenant, id);
CREATE INDEX sandboxes_by_expiry ON sandboxes (expires_at);
CREATE TABLE files (
	sandbox     {text} NOT NULL,
	path        {text} NOT NULL,
	size        BIGINT NOT NULL,
	sha256      {text} NOT NULL,
	blob        {text} NOT NULL,
	executable  BOOLEAN NOT NULL,
	folder      BOOLEAN NOT NULL,
	modified_at BIGINT NOT NULL,
	PRIMARY KEY (sandbox, path)
) {clustered};
CREATE TABLE ledger (
	position   {serial},
	id         {text} NOT NULL,
	id_prefix  BIGINT NOT NULL,
	execution  {text} NOT NULL,
	sandbox    {text} NOT NULL,
	sequence   BIGINT NOT NULL,
	tenant     {text} NOT NULL,
	subject    {text} NOT NULL,
	created_at BIGINT NOT NULL,
	envelope   {bytes}
);
CREATE INDEX ledger_by_id ON ledger (id_prefix);
CREATE INDEX ledger_by_execution ON ledger (execution) WHERE execution <> '';
CREATE INDEX ledger_by_sandbox ON ledger (sandbox, sequence) WHERE sandbox <> '';
CREATE TABLE running (
	execution  {text} PRIMARY KEY,
	sandbox    {text} NOT NULL,
	holder     {text} NOT NULL,
	tenant     {text} NOT NULL,
	subject    {text} NOT NULL,
	expires_at BIGINT NOT NULL,
	facts      {bytes}
) {clustered};
CREATE TABLE answers (
	tenant     {text} NOT NULL,
	subject    {text} NOT NULL,
	name       {text} NOT NULL,
	request    {text} NOT NULL,
	holder     {text} NOT NULL,
	blob       {text} NOT NULL,
	expires_at BIGINT NOT NULL,
	PRIMARY KEY (tenant, subject, name)
) {clustered};
CREATE INDEX answers_by_expiry ON answers (expires_at);
CREATE TABLE records (
	kind       {text} NOT NULL,
	tenant     {text} NOT NULL,
	subject    {text} NOT NULL,
	name       {text} NOT NULL,
	expires_at BIGINT NOT NULL,
	value      {bytes} NOT NULL,
	PRIMARY KEY (kind, tenant, subject, name)
);
CREATE INDEX records_by_expiry ON records (expires_at)`,
	}, {sql: `
CREATE TABLE manifests (
	sandbox  {text} NOT NULL,
	sequence BIGINT NOT NULL,
	delta    {bytes} NOT NULL,
	PRIMARY KEY (sandbox, sequence)
)`,
		then: moveFilesToManifests,
	}, {sql: `
ALTER TABLE sandboxes ADD COLUMN paused BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE sandboxes ADD COLUMN base {text} NOT NULL DEFAULT '';
CREATE INDEX sandboxes_by_base ON sandboxes (base) WHERE base <> '';

CREATE TABLE variables (
	sandbox {text} PRIMARY KEY,
	layers  {bytes} NOT NULL
);

CREATE TABLE snapshots (
	id         {text} PRIMARY KEY,
	tenant     {text} NOT NULL,
	subject    {text} NOT NULL,
	created_at BIGINT NOT NULL,
	expires_at BIGINT NOT NULL,
	listed     BOOLEAN NOT NULL,
	facts      {bytes} NOT NULL
);
CREATE INDEX snapshots_by_tenant ON snapshots (tenant, id);
CREATE INDEX snapshots_by_expiry ON snapshots (expires_at)`,
	}, {sql: `
CREATE TABLE rewrite_due (due BOOLEAN NOT NULL);
INSERT INTO rewrite_due VALUES (TRUE)`,
	}, {sql: `
ALTER TABLE tokens ADD COLUMN allow {text} NOT NULL DEFAULT 'null';

CREATE TABLE secrets (
	tenant     {text} NOT NULL,
	name       {text} NOT NULL,
	host       {text} NOT NULL,
	header     {text} NOT NULL,
	value      {bytes} NOT NULL,
	set_at     BIGINT NOT NULL,
	expires_at BIGINT NOT NULL,
	PRIMARY KEY (tenant, name)
)`,
	}, {sql: `
ALTER TABLE sandboxes ADD COLUMN cpu_us BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN cpu_us BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN wall_us BIGINT NOT NULL DEFAULT 0;
CREATE INDEX ledger_by_owner ON ledger (tenant, subject, created_at, position, calls, cpu_us, wall_us);

CREATE TABLE usage (
	tenant  {text} NOT NULL,
	subject {text} NOT NULL,
	hour    BIGINT NOT NULL,
	calls   BIGINT NOT NULL,
	cpu_us  BIGINT NOT NULL,
	wall_us BIGINT NOT NULL,
	PRIMARY KEY (tenant, subject, hour)
) {clustered};

CREATE TABLE replicas (
	name       {text} PRIMARY KEY,
	expires_at BIGINT NOT NULL
)`,
	}}
}

func (s *Store) migrate(ctx context.Context, steps []migration) error {
	var version int
	if s.row(ctx, `SELECT version FROM schema_version`, nil, &version) == nil && version == len(steps) {
		return nil // without writing, so that a server starts on a full disk
	}
	return s.explain(ctx, s.transact(ctx, func(db session) error { return s.applyMigrations(db, steps) }))
}

// applyMigrations takes those of some steps that the database has not had.
func (s *Store) applyMigrations(db session, steps []migration) error {
	version, err := s.lockSchema(db)
	if err != nil {
		return err
	}
	if version > len(steps) {
		return fmt.Errorf("%w: its schema has version %d, and this release knows %d", ErrNewerSchema, version, len(steps))
	}
	types := s.dialect.Types()
	fill := strings.NewReplacer("{text}", types.Text, "{bytes}", types.Bytes, "{serial}", types.Serial, "{clustered}", types.Clustered)
	for i := version; i < len(steps); i++ {
		_, err := db.exec(fill.Replace(steps[i].sql))
		if err == nil && steps[i].then != nil {
			err = steps[i].then(db)
		}
		if err != nil {
			return fmt.Errorf("migrating to schema version %d: %w", i+1, err)
		}
	}
	_, err = db.exec(`UPDATE schema_version SET version = $1`, len(steps))
	return err
}

// lockSchema keeps other migrations out, and returns the schema's version.
func (s *Store) lockSchema(db session) (version int, err error) {
	for _, statement := range []string{
		s.dialect.SchemaLock(),
		`CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)`,
		`INSERT INTO schema_version SELECT 0 WHERE NOT EXISTS (SELECT 1 FROM schema_version)`,
	} {
		if statement == "" {
			continue
		}
		if _, err := db.exec(statement); err != nil {
			return 0, err
		}
	}
	err = db.row(`SELECT version FROM schema_version`, nil, &version)
	return version, err
}
