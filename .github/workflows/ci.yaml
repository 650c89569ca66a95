name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    # Its image has the Chromium that the browser tests drive.
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Keep the control plane's programs
        uses: actions/cache@v4
        with:
          path: ~/.cache/corral
          key: corral-${{ runner.os }}-${{ hashFiles('src/corral/sandbox/programs.py') }}
      - run: .ci/run
