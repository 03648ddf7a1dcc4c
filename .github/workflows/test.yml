name: test
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "43 2 * * 0" # with the long tests
permissions:
  contents: read
jobs:
  test:
    name: ${{ matrix.name }} torch
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: oldest, torch: "2.9.1", python: "3.10" }
          - { name: pinned, torch: "", python: "3.11" }
          - { name: newest, torch: latest, python: "3.12" }
    runs-on: ubuntu-latest
    timeout-minutes: ${{ github.event_name == 'schedule' && 300 || 45 }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run ${{ github.event_name == 'schedule' && 'long' || 'test' }}
        env:
          TORCH: ${{ matrix.torch }}
