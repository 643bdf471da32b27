# Fails a pull request that lowers a size limit, or takes more memory or time.
# Copy it to .github/workflows/ in the library's repository, and edit `env`. Repository variables
# would not do: a pull request from a fork gets none.
name: k2scale gate
on:
  pull_request:
permissions:
  contents: read
concurrency:
  group: k2scale-gate-${{ github.ref }}
  cancel-in-progress: true
env:
  K2SCALE_REPOSITORY: OWNER/k2scale
  # The torch that every commit is built and run with.
  NEEDS: torch==2.5.1
  # A command for --build, if a standard wheel build won't do.
  BUILD: ""
jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      # This is the pull request merged into its base, so HEAD^ is the base.
      - uses: actions/checkout@v4
        with:
          path: library
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          repository: ${{ env.K2SCALE_REPOSITORY }}
          path: k2scale
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ./k2scale
      # The nightly run leaves its newest builds here, and the base is often one of them.
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/k2scale
          key: k2scale-builds-${{ github.run_id }}
          restore-keys: k2scale-builds-
      - name: Compare with the base
        run: >
          k2scale compare --repo library
          --base "$(git -C library rev-parse HEAD^)" --head "$(git -C library rev-parse HEAD)"
          ${NEEDS:+--needs "$NEEDS"} ${BUILD:+--build "$BUILD"}
          --memory 4GiB --summary "$GITHUB_STEP_SUMMARY"
