name: Server gate

on:
  pull_request:
  # Run it after each deployment too: the weights behind a server can change with no commit.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    # It must be able to reach the `endpoint` in pyproject.toml.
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
          pip install "pytest-decodeaudit[endpoint] @ ${SOURCE:?Set the variable DECODEAUDIT_SOURCE}"
      # There is no cache, since a gate asks a server again. Nor is there a `verify` step, since a
      # server's weights cannot be seen.
      - name: Gate
        env:
          SERVER_KEY: ${{ secrets.SERVER_KEY }}
        run: pytest --audit-gate --audit-report=reports/audit.html --audit-report=reports/audit.json --audit-report=reports/audit.md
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
