# Copy this file to .github/workflows/npu.yml, and set the repository's variable NPU_TOOLKIT to git+URL@COMMIT.
name: NPU

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  simulated:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        chip: [Ascend910B1, Ascend950PR_9589]
    env:
      NPU_SOC: ${{ matrix.chip }}
      NPU_TOOLKIT: ${{ vars.NPU_TOOLKIT }}
      ASCEND_LAUNCH_BLOCKING: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install
        run: pip install -r requirements.txt "npu-toolkit[all] @ ${NPU_TOOLKIT:?set this variable of the repository}"
      - name: Keep the compiled device
        uses: actions/cache@v4
        with:
          path: ~/.cache/npu-toolkit
          key: npu-${{ runner.arch }}-${{ hashFiles('requirements.txt') }}-${{ vars.NPU_TOOLKIT }}
      - name: Run the script
        run: npu run train.py --steps 5
      - name: Run the tests
        run: pytest --npu-sanitize
