version: "2"

run:
  build-tags: [pgbouncer, goosecli]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    # Imports run one way. Each rule lists the project's packages that a package may import; tests are free.
    depguard:
      rules:
        leaves:
          list-mode: lax
          files: ["**/retry/*.go", "**/internal/store/*.go", "**/internal/input/*.go", "**/internal/clock/*.go", "**/internal/batchsize/*.go", "**/internal/report/*.go",
            "**/internal/cron/*.go", "**/internal/display/*.go", "**/internal/parse/*.go", "**/internal/sheet/*.go", "**/internal/textmatch/*.go", "!$test"]
          deny: &project
            - pkg: github.com/fencepost-go/fencepost/
              desc: imports run one way; see docs/internals.md
        job:
          list-mode: lax
          files: ["**/internal/job/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/retry$
            - github.com/fencepost-go/fencepost/internal/input$
        crypt:
          list-mode: lax
          files: ["**/internal/crypt/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
        conn:
          list-mode: lax
          files: ["**/internal/conn/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        enqueue:
          list-mode: lax
          files: ["**/internal/enqueue/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/store$
        lease:
          list-mode: lax
          files: ["**/internal/lease/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        effect:
          list-mode: lax
          files: ["**/internal/effect/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/retry$
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/lease$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/shape$
            - github.com/fencepost-go/fencepost/internal/store$
        execute:
          list-mode: lax
          files: ["**/internal/execute/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/wait$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/lease$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        ondead:
          list-mode: lax
          files: ["**/internal/ondead/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/store$
        dispatch:
          list-mode: lax
          files: ["**/internal/dispatch/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/batchsize$
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/execute$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/lease$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        maintain:
          list-mode: lax
          files: ["**/internal/maintain/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/batchsize$
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/cron$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/lease$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        engine:
          list-mode: lax
          files: ["**/internal/engine/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/dispatch$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/execute$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/lease$
            - github.com/fencepost-go/fencepost/internal/maintain$
            - github.com/fencepost-go/fencepost/internal/ondead$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        ledger:
          list-mode: lax
          files: ["**/ledger/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
        request:
          list-mode: lax
          files: ["**/internal/request/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/lease$
            - github.com/fencepost-go/fencepost/internal/store$
        idempotency:
          list-mode: lax
          files: ["**/idempotency/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/ledger$
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/request$
        worker:
          list-mode: lax
          files: ["**/worker/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/await$
            - github.com/fencepost-go/fencepost/retry$
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/conn$
            - github.com/fencepost-go/fencepost/internal/cron$
            - github.com/fencepost-go/fencepost/internal/dispatch$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/engine$
            - github.com/fencepost-go/fencepost/internal/enqueue$
            - github.com/fencepost-go/fencepost/internal/execute$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/maintain$
            - github.com/fencepost-go/fencepost/internal/report$
            - github.com/fencepost-go/fencepost/internal/store$
        wait:
          list-mode: lax
          files: ["**/internal/wait/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/retry$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/store$
        await:
          list-mode: lax
          files: ["**/internal/await/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/clock$
            - github.com/fencepost-go/fencepost/internal/store$
        workflow:
          list-mode: lax
          files: ["**/workflow/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/ledger$
            - github.com/fencepost-go/fencepost/retry$
            - github.com/fencepost-go/fencepost/worker$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/enqueue$
            - github.com/fencepost-go/fencepost/internal/execute$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/store$
            - github.com/fencepost-go/fencepost/internal/wait$
        admin:
          list-mode: lax
          files: ["**/admin/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/internal/cron$
            - github.com/fencepost-go/fencepost/internal/crypt$
            - github.com/fencepost-go/fencepost/internal/display$
            - github.com/fencepost-go/fencepost/internal/effect$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/parse$
            - github.com/fencepost-go/fencepost/internal/request$
            - github.com/fencepost-go/fencepost/internal/shape$
            - github.com/fencepost-go/fencepost/internal/sheet$
            - github.com/fencepost-go/fencepost/internal/store$
            - github.com/fencepost-go/fencepost/internal/textmatch$
        dashboard:
          list-mode: lax
          files: ["**/dashboard/*.go", "!$test"]
          deny: *project
          allow:
            - github.com/fencepost-go/fencepost/admin$
            - github.com/fencepost-go/fencepost/internal/display$
            - github.com/fencepost-go/fencepost/internal/input$
            - github.com/fencepost-go/fencepost/internal/job$
            - github.com/fencepost-go/fencepost/internal/parse$
            - github.com/fencepost-go/fencepost/internal/store$
        product:
          files: ["!**/internal/testkit/**", "!**/test/**", "!**/examples/**", "!**/bench/**", "!**/tools/**", "!$test"]
          deny:
            - pkg: github.com/fencepost-go/fencepost/internal/testkit
              desc: test rigs stay out of the product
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
