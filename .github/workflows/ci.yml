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

  windows:
    # Both CUDA versions accept this image's Visual Studio.
    runs-on: windows-2022
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "./backend[release]"
      - name: Install CUDA 12. A build takes CUDA 13 from PyPI.
        run: |
          "$CONDA/Scripts/conda" create -y -q -p "$RUNNER_TEMP/cuda12" --override-channels -c conda-forge \
            cuda-version=12.9 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-cccl
          echo "CUDA_PATH_V12_9=$RUNNER_TEMP/cuda12/Library" >>"$GITHUB_ENV"
      - run: cuwheel build --cuda 12,13
      - name: Check the wheel, and import it with each CUDA version
        run: |
          pip install dist/*.whl
          cuwheel check --import 12,13 dist/*.whl
      - run: python ci/tools/check_wheel_layout.py dist/*.whl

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
