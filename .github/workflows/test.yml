name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  checks:
    name: Every check, with the pretrained model
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/test

  systems:
    name: ${{ matrix.system }}, Python ${{ matrix.python }}, ${{ matrix.qt }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
        include:
          - { python: "3.11", qt: pyqt6 }
          - { python: "3.13", qt: pyside6 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Provide a screen and OpenGL
        uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - run: python -m pip install --upgrade pip
      - run: python -m pip install ".[cluster,formats]" "napari[${{ matrix.qt }}]" --group test
      - run: python -m pytest
