# Fails a pull request that lowers a size limit or makes an operation costlier, and one that could
# not be tested or traced. It changes nothing in the repository.
# Copy it to .github/workflows/ in the library's repository, and edit `env`.
# Repository variables would not do: a pull request from a fork gets none.
name: k2scale gate
on:
  # No `paths` here: a required check that is never started blocks its pull request for ever.
  pull_request:
permissions:
  contents: read
concurrency:
  group: k2scale-gate-${{ github.ref }}
  cancel-in-progress: true
env:
  # Where k2scale itself comes from. Give a tag or a commit, or "" for its default branch.
  K2SCALE_REPOSITORY: OWNER/k2scale
  K2SCALE_REF: ""
  # Only changes to these paths are measured. With "", all are.
  WATCHED_PATHS: k2/csrc k2/python cmake CMakeLists.txt setup.py
  # Built-in names, or files such as library/bench/op.py. With "", the default variants are measured.
  WORKLOADS: ""
  # Further flags for `k2scale compare`.
  K2SCALE_FLAGS: --memory 4GiB
  # Keep the last three alike in both workflows, or the gate cannot use the nightly's builds.
  # Every commit is built and run with these. Building against PyPI's torch needs a CUDA toolkit.
  NEEDS: torch==2.7.1+cpu
  FIND_LINKS: https://download.pytorch.org/whl/torch/
  # A command for --build, if a standard wheel build won't do.
  BUILD_COMMAND: ""
defaults:
  run:
    # With -f, the lists above are split into words, but a * in them is left alone.
    shell: bash --noprofile --norc -ef -o pipefail {0}
jobs:
  compare:
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      # This is the pull request merged into its base, so HEAD^ is the base.
      - uses: actions/checkout@v7
        with:
          path: library
          fetch-depth: 0
          persist-credentials: false
      - name: Look for changes to the watched paths
        id: changes
        working-directory: library
        run: |
          paths=()
          for path in $WATCHED_PATHS; do
            # A mistyped path would let every pull request pass.
            if [ -z "$(git rev-list --max-count=1 HEAD -- "$path")" ]; then
              echo "::error::No commit touches $path. Correct WATCHED_PATHS."
              exit 2
            fi
            paths+=("$path")
          done
          if git diff --quiet HEAD^ HEAD -- "${paths[@]}"; then
            echo "Nothing was measured, as no watched path has changed." >> "$GITHUB_STEP_SUMMARY"
          else
            echo "found=true" >> "$GITHUB_OUTPUT"
          fi
      - uses: actions/checkout@v7
        if: steps.changes.outputs.found
        with:
          repository: ${{ env.K2SCALE_REPOSITORY }}
          ref: ${{ env.K2SCALE_REF }}
          path: k2scale
          persist-credentials: false
      - uses: actions/setup-python@v7
        if: steps.changes.outputs.found
        with:
          # Exact, since its path decides where torch's headers lie, and ccache keys on that.
          python-version: 3.12.10
      # The nightly run saves this. What a pull request saved would serve no other pull request.
      - uses: actions/cache/restore@v5
        if: steps.changes.outputs.found
        with:
          path: |
            ~/.cache/k2scale
            ~/.cache/ccache
          key: k2scale-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: k2scale-
      - name: Install k2scale and ccache
        id: install
        if: steps.changes.outputs.found
        run: |
          make -C k2scale env
          command -v ccache || { sudo apt-get update -qq && sudo apt-get install -qq ccache; }
          printf '%s\n' /usr/lib/ccache "$PWD/k2scale/.venv/bin" >> "$GITHUB_PATH"
          ccache --set-config compiler_check=content --set-config max_size=1G --zero-stats
      - name: Compare with the base
        if: steps.changes.outputs.found
        run: |
          flags=(--repo library --summary "$GITHUB_STEP_SUMMARY")
          for word in $WORKLOADS $K2SCALE_FLAGS; do flags+=("$word"); done
          for need in $NEEDS; do flags+=(--needs "$need"); done
          for link in $FIND_LINKS; do flags+=(--find-links "$link"); done
          if [ -n "$BUILD_COMMAND" ]; then flags+=(--build "$BUILD_COMMAND"); fi
          status=0
          k2scale compare "${flags[@]}" \
            --base "$(git -C library rev-parse HEAD^)" --head "$(git -C library rev-parse HEAD)" \
            || status=$?
          # 3 is no regression, and no pass either.
          if [ "$status" = 3 ]; then
            unknown="This pull request could not be fully tested or traced. The log says what is missing."
            echo "::error title=k2scale: unknown::$unknown"
            printf '\n%s\n' "$unknown" >> "$GITHUB_STEP_SUMMARY"
          fi
          exit "$status"
      - name: Show the compiler cache's hits
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: ccache --show-stats
      - uses: actions/upload-artifact@v7
        if: ${{ failure() && steps.install.outcome == 'success' }}
        with:
          name: k2scale-logs
          path: ~/.cache/k2scale/logs
          if-no-files-found: ignore
