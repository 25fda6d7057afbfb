# Save as .github/workflows/compare.yml in a repository that has a pack from `autoeval pack` in
# my-pack, and a requirements.txt that installs AutoEval from its git URL. Set the variables
# MODELS_URL, BASELINE, BASELINE_REVISION and CANDIDATE, and the secret MODELS_KEY.
name: Compare with the baseline

on:
  pull_request:

concurrency:
  group: compare-${{ github.ref }}
  cancel-in-progress: true

permissions:
  contents: read
  pull-requests: write

jobs:
  compare:
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt

      # The store holds the baseline's answers, so a later push pays only for the candidate's.
      - uses: actions/cache/restore@v4
        with:
          path: autoeval-runs/store.sqlite
          key: compare-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: compare-

      # Answers are stored by revision: change the baseline's whenever its weights change.
      - run: >
          autoeval compare my-pack --baseline "api:$BASELINE" --target "api:$CANDIDATE"
          --baseline-revision "$BASELINE_REVISION" --revision "$GITHUB_SHA"
          --base-url "$MODELS_URL" --api-key-env MODELS_KEY --fail-on worse --no-text
        env:
          BASELINE: ${{ vars.BASELINE }}
          BASELINE_REVISION: ${{ vars.BASELINE_REVISION }}
          CANDIDATE: ${{ vars.CANDIDATE }}
          MODELS_URL: ${{ vars.MODELS_URL }}
          MODELS_KEY: ${{ secrets.MODELS_KEY }}

      # Also when the gate has failed the job.
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: autoeval-runs/store.sqlite
          key: compare-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always() && hashFiles('autoeval-runs/summary.md') != ''
        run: |
          cat autoeval-runs/summary.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file autoeval-runs/summary.md
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: comparison
          path: autoeval-runs/report.html
