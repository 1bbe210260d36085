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
        with:
          fetch-depth: 0 # tests/compatibility takes the released library from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Keep toolkits and compiled steps
        uses: actions/cache@v4
        with:
          path: ~/.cache/cuwheel
          key: cuwheel-${{ runner.arch }}-${{ github.sha }}
          restore-keys: cuwheel-${{ runner.arch }}-
      - name: Build, merge, lint and test
        run: .ci/run
      - name: Assert the layout of the wheel to upload
        run: .venv/bin/python ci/tools/check_wheel_layout.py dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install ./backend Cython nanobind pybind11 pytest
      - run: python -m pytest tests/shapes/test_other_systems.py
