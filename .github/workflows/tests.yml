name: tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  platforms:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}, ${{ matrix.compiler }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.13", compiler: zig }
          - { os: ubuntu-24.04-arm, python: "3.13", compiler: default }
          - { os: macos-15, python: "3.11", compiler: default }
          - { os: macos-15, python: "3.13", compiler: zig }
          - { os: windows-2025, python: "3.11", compiler: default }
          - { os: windows-2025, python: "3.13", compiler: default }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install as a user would
        run: python -m pip install ".${{ matrix.compiler == 'zig' && '[zig]' || '' }}"
      - name: Prefer zig to the system's compiler
        if: matrix.compiler == 'zig'
        run: python -c 'import ziglang; print(f"CC={ziglang.__path__[0]}/zig cc")' >>"$GITHUB_ENV"
      - name: Run the example from the installed package
        working-directory: examples
        run: |
          sparsec doctor
          python spmm.py
      - run: python -m pip install -e ".[test]"
      - run: python -m pytest -n auto tests/platforms/smoke.py
      - run: python -m pytest -n auto
