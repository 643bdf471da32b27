# Measures the new commits, keeps the results on the branch k2scale-results, and publishes asv's
# site and the report to GitHub Pages. It fails after a regression, once.
# Copy it to .github/workflows/ in the library's repository, edit `env`, and choose "GitHub
# Actions" as the source of Pages.
name: k2scale nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: k2scale-nightly
env:
  K2SCALE_REPOSITORY: OWNER/k2scale
  # The torch that every commit is built and run with.
  NEEDS: torch==2.5.1
  # A command for --build, if a standard wheel build won't do.
  BUILD: ""
jobs:
  measure:
    runs-on: ubuntu-24.04
    timeout-minutes: 355
    permissions:
      contents: write
    outputs:
      site: ${{ steps.site.outcome }}
    env:
      # Identical runners count as one machine, so their results form one series.
      K2SCALE_MACHINE: github-ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          path: library
          fetch-depth: 0
      - uses: actions/checkout@v4
        with:
          repository: ${{ env.K2SCALE_REPOSITORY }}
          path: k2scale
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/k2scale
          key: k2scale-builds-${{ github.run_id }}
          restore-keys: k2scale-builds-
      - name: Install k2scale, and point asv at the library
        working-directory: k2scale
        run: |
          make env
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
          jq '.repo = "../library" | .results_dir = "../results/asv"
              | .k2scale.results = "../results" | .k2scale.needs = [env.NEEDS | select(. != "")]
              | if env.BUILD != "" then .build_command = env.BUILD else . end' asv.conf.json > edited
          mv edited asv.conf.json
      - name: Fetch the earlier results
        id: results
        working-directory: library
        run: |
          git worktree add ../results k2scale-results ||
            git worktree add --orphan -b k2scale-results ../results
      - name: Compare each new commit with the one before
        timeout-minutes: 240
        run: >
          k2scale watch --repo library --path k2/csrc --path k2/python
          ${NEEDS:+--needs "$NEEDS"} ${BUILD:+--build "$BUILD"}
          --memory 4GiB --results results --summary "$GITHUB_STEP_SUMMARY"
      # The steps below run after a regression too.
      - name: Run asv on the newest commit
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        timeout-minutes: 90
        working-directory: k2scale
        run: asv run --skip-existing-commits --bench '^cpu\.(compose|index)' 'HEAD^!'
      - name: Keep the results
        if: ${{ always() && steps.results.outcome == 'success' }}
        working-directory: results
        run: |
          git add --all --force -- . ':!*.lock'
          git diff --cached --quiet ||
            git -c user.name=k2scale -c user.email=k2scale@example.invalid commit -m "Add results"
          git push origin k2scale-results
      - name: Make the site and the report
        id: site
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        working-directory: k2scale
        run: |
          make site
          k2scale report --results ../results --out .asv/html/report
      - uses: actions/upload-pages-artifact@v3
        if: ${{ !cancelled() && steps.site.outcome == 'success' }}
        with:
          path: k2scale/.asv/html
      - name: Drop old builds
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        run: k2scale cache prune --older-than 7
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: ~/.cache/k2scale
          key: k2scale-builds-${{ github.run_id }}-${{ github.run_attempt }}
  publish:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.site == 'success' }}
    runs-on: ubuntu-24.04
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
