name: Release gate

on:
  pull_request:
  # A pull request can read the cache of this branch, but not that of another pull request.
  push:
    branches: [main]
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
          # A repository variable: the git URL of pytest-decodeaudit, such as git+https://...@v0.3.0
          SOURCE: ${{ vars.DECODEAUDIT_SOURCE }}
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install "pytest-decodeaudit[models] @ ${SOURCE:?Set the variable DECODEAUDIT_SOURCE}"
      # Evidence is keyed by the files that it measures, and a server is asked anew, so an old cache
      # can only save time. It holds prompts and replies, as the reports do.
      - uses: actions/cache/restore@v4
        with:
          path: traces
          key: traces-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: traces-
      - name: Build the candidate
        run: python make_candidate.py --bits 12
      - name: Gate
        run: pytest --audit-gate --audit-report=reports/audit.html --audit-report=reports/audit.json --audit-report=reports/audit.md
      - name: Verify what ships
        run: decodeaudit verify reports/audit.json out/candidate
      # Also after a red or cancelled gate, so that the next run draws only what is missing.
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: traces
          key: traces-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: audit
          path: reports

  # A job of its own, so that the pull request's code never holds a token that can write.
  # The report quotes prompts and replies. If they are secret, add --audit-private to the gate.
  comment:
    needs: gate
    # A fork's pull request gets no such token. Its verdicts are on the run's page.
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        continue-on-error: true
        with:
          name: audit
      - name: Post the summary
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
          HEADING: "The gate job at ${{ github.event.pull_request.head.sha }}: ${{ needs.gate.result }}"
        run: |
          { printf '%s\n\n' "$HEADING"; cat audit.md || echo "It wrote no report."; } > comment.md
          gh pr comment "$PULL_REQUEST" --body-file comment.md
