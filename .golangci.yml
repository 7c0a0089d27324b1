version: "2"

run:
  build-tags: [pgbouncer, browser, goosecli]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # A failed write to a terminal has nowhere to be reported.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        # Deferred after Commit, it always fails.
        - (github.com/jackc/pgx/v5.Tx).Rollback
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      # Handlers in tests and examples spell out their whole signature.
      - path: (_test\.go$|^examples/)
        linters: [revive]
        text: unused-parameter
      - path: _test\.go$
        linters: [revive]
        text: context-as-argument
      - path: _test\.go$
        linters: [unparam]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fencepost-go/fencepost]
  exclusions:
    generated: strict

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
