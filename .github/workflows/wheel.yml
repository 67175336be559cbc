name: wheel

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    # Its glibc is the oldest that the wheel runs on, and its packages include LLVM 22.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: make wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl

  test:
    needs: build
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        # The first gets the oldest JAX that Ferrule supports, and the second the newest.
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - run: python -m venv .venv && .venv/bin/pip install uv
      - run: ci/wheel.sh test
