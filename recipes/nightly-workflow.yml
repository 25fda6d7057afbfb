# Save as .github/workflows/nightly.yml in a repository that has nightly.toml, and a
# requirements.txt that installs AutoEval from its git URL.
name: Nightly board

on:
  schedule:
    - cron: "15 3 * * *"
  workflow_dispatch:

concurrency: nightly  # runs on separate machines cannot see each other's lock

permissions:
  contents: read

jobs:
  board:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt

      # The folder holds paid-for answers and the day-one record. GitHub drops a cache that has
      # gone unused for a week, so back it up elsewhere too. It holds users' text.
      - uses: actions/cache/restore@v4
        with:
          path: nightly
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-
      - run: autoeval nightly nightly.toml
        env:
          PARTNER_KEY: ${{ secrets.PARTNER_KEY }}

      # Also after one target has failed: the others were still placed and published.
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: nightly
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
      - run: cat nightly/published/board.md >> "$GITHUB_STEP_SUMMARY"
        if: always() && hashFiles('nightly/published/board.md') != ''
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: board
          path: nightly/published
