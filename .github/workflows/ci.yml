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
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
      # Built once here, rather than by every test package at the same time.
      - run: go build -C tools -o /dev/null ./dockerpg
      - run: go test ./...

  guards:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
      - run: go run ./test/guards
