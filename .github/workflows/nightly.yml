name: nightly
on:
  schedule:
    - cron: "17 14 * * *" # after the day's torch wheels are usually up
  workflow_dispatch:
permissions:
  contents: read
jobs:
  cpu-and-profile:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Make room for a CUDA build of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: ./
  gpu:
    if: vars.GPU_RUNNER == 'true'
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./
        with:
          name: compilecheck-gpu
          options: --device cuda --baseline reports/baseline-gpu.json
          disk-limit: 40G
