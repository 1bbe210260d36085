# Publishes mypkg when a tag such as v0.1.0 is pushed. Run by hand, it only builds.
# On PyPI, add a trusted publisher with this file's name and the environment `pypi`.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install qemu, which tests the Arm wheels
        run: sudo apt-get update -qq && sudo apt-get install -qq --no-install-recommends qemu-user
      - if: github.event_name != 'push'
        run: make release
      - if: github.event_name == 'push'
        run: make .venv/backend && .venv/bin/cuwheel release --strict --tag "$GITHUB_REF_NAME"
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
