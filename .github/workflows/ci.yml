name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # The runner has no GPU, and little room for torch's CUDA build.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install nvcc
        run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/cuda" -c conda-forge cuda-nvcc-impl=12.8
          echo "$RUNNER_TEMP/cuda/bin" >>"$GITHUB_PATH"
      - run: .ci/run
