name: CI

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

jobs:
  checks:
    name: Every check, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        # From 3.12, a wheel is built with a newer SciPy than 3.11 can have, and run with the oldest.
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run
        env:
          BLM_REFERENCE_DATA: "" # it is not in the repository, so its tests are skipped

  wheels:
    name: Wheel and quick tests, ${{ matrix.python }} on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
        python: [cp311, cp312, cp313, cp314]
    steps:
      - uses: actions/checkout@v5
      - uses: pypa/cibuildwheel@v4.4.0
        env:
          CIBW_BUILD: ${{ matrix.python }}-*
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.python }}-${{ matrix.os }}
          path: wheelhouse/*.whl

  sdist:
    name: Source distribution
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      # This also builds a wheel from the archive, which shows that no file is missing.
      - run: pipx run build
      - uses: actions/upload-artifact@v5
        with:
          name: sdist
          path: dist/*.tar.gz
