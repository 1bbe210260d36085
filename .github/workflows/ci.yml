name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Keep toolkits and compiled steps
        uses: actions/cache@v4
        with:
          path: ~/.cache/cuwheel
          key: cuwheel-${{ runner.arch }}-${{ github.sha }}
          restore-keys: cuwheel-${{ runner.arch }}-
      - name: Install the tests' tools
        run: |
          .ci/install-tools
          echo "$PWD/.tools/bin" >> "$GITHUB_PATH"
      - name: Lint
        run: make lint && actionlint
      - name: Build for CUDA 12 and 13, and merge
        run: make wheel
      - name: Assert the merged wheel's layout
        run: .venv/bin/python ci/tools/check_wheel_layout.py dist/*.whl
      - name: Test
        run: make test
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
