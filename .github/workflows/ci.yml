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
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
          cache-dependency-path: "**/*.sum"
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
      - run: go build -o /dev/null ./internal/devdb/dockerpg
      - run: go test ./...

  plans:
    name: query plans on PostgreSQL ${{ matrix.major }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      matrix:
        major: [14, 18]
    services:
      postgres:
        image: postgres:${{ matrix.major }}
        env:
          POSTGRES_HOST_AUTH_METHOD: trust
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready -h 127.0.0.1" --health-interval 2s --health-retries 30
    env:
      DATABASE_URL: postgres://postgres@127.0.0.1:5432/postgres?sslmode=disable
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x
      - run: go test ./internal/store
