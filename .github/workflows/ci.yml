name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # Ubuntu 24.04 lets a browser set up its sandbox only if it has an AppArmor profile. The
      # runner's Chrome has one, and its Chromium does not.
      CHROMIUM: google-chrome
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # test/upgrade builds the released commit
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
          cache-dependency-path: "**/*.sum"
      - uses: mamba-org/setup-micromamba@v2 # for PostgreSQL 14 and 18
      - run: .ci/run

  docker:
    name: tests on PostgreSQL in Docker
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      FENCEPOST_DB_SOURCE: docker
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
      # Built once here, rather than by every test package at the same time.
      - run: go build -C tools -o /dev/null ./dockerpg
      - run: go test ./...

  citus:
    name: tests on Citus
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    env:
      FENCEPOST_CITUS_BIN: /usr/lib/postgresql/17/bin
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
      - name: Install Citus from its makers' repository
        run: |
          curl -fsSL -o "$RUNNER_TEMP/citus-repository.sh" https://install.citusdata.com/community/deb.sh
          sudo bash "$RUNNER_TEMP/citus-repository.sh"
          sudo apt-get install -qy postgresql-17-citus-13.2
      - run: go test -count=1 -race -v ./test/citus -crashes 20
      - run: go run ./test/guards -only 'Citus:'

  guards:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
      - run: go run ./test/guards
