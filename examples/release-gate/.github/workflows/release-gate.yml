name: Release gate

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          # A repository variable: the git URL of pytest-decodeaudit, such as git+https://...@v0.1.0
          SOURCE: ${{ vars.DECODEAUDIT_SOURCE }}
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install "pytest-decodeaudit[models] @ ${SOURCE:?Set the variable DECODEAUDIT_SOURCE}"
      # Evidence is keyed by what it measures, so an old cache can only save time.
      - uses: actions/cache@v4
        with:
          path: traces
          key: traces-${{ github.sha }}
          restore-keys: traces-
      - name: Build the candidate
        run: python make_candidate.py --bits 12
      - name: Gate
        run: pytest --audit-gate --audit-report=reports/audit.html --audit-report=reports/audit.json
      - name: Verify what ships
        run: decodeaudit verify reports/audit.json out/candidate
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: audit
          path: reports
