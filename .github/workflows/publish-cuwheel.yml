# Publishes cuwheel itself when a tag such as cuwheel-v0.2.0 is pushed. Run by hand, it only checks.
# On PyPI, add a trusted publisher with this file's name and the environment `pypi`.
name: Publish cuwheel

on:
  push:
    tags: ["cuwheel-v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make quick
      - name: Build the sdist, and the wheel from that
        run: .venv/bin/python -m build --outdir dist backend
      - run: .venv/bin/twine check --strict dist/*
      - name: Check that the tag names this version
        if: github.event_name == 'push'
        run: test -f "dist/cuwheel-${GITHUB_REF_NAME#cuwheel-v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  # A job of its own, so that no build code runs with the right to publish.
  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - uses: pypa/gh-action-pypi-publish@release/v1
