version: "2"
sql:
  - engine: postgresql
    schema: migrations
    queries: db
    gen:
      go:
        package: store
        out: internal/store
        sql_package: pgx/v5
        omit_unused_structs: true
        emit_pointers_for_null_types: true
        overrides:
          - { db_type: fencepost.label, go_type: string }
          - { db_type: fencepost.job_state, go_type: string }
          - { db_type: fencepost.key, go_type: string }
          - { db_type: fencepost.key, nullable: true, go_type: { type: string, pointer: true } }
          - { db_type: fencepost.priority, go_type: int32 }
          - { db_type: fencepost.instant, go_type: time.Time }
          - { db_type: timestamptz, go_type: time.Time }
          - { db_type: timestamptz, nullable: true, go_type: { import: time, type: Time, pointer: true } }
  # An application's code, for the tests of ledger.OnceSQL.
  - engine: postgresql
    schema: tools/sqlapps/books/schema.sql
    queries: tools/sqlapps/books/queries.sql
    gen:
      go:
        package: books
        out: tools/sqlapps/books
        sql_package: database/sql
        emit_prepared_queries: true
