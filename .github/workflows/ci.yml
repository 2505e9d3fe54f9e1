name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: ./scripts/lint
      - run: ./scripts/test
      - run: ./scripts/test-install
