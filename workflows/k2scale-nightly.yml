# Measures the new commits. It fails once after a regression, and every night for as long as the
# newest commit cannot be tested or traced. It keeps the measurements on a branch of their own, and
# writes to nothing else. The report and asv's website are an artifact of the run.
# Copy it to .github/workflows/ in the library's repository, and edit `env`.
name: k2scale nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: write
concurrency: k2scale-nightly
env:
  # Where k2scale itself comes from. Give a tag or a commit, or "" for its default branch.
  K2SCALE_REPOSITORY: OWNER/k2scale
  K2SCALE_REF: ""
  # Only changes to these paths are measured. With "", all are.
  WATCHED_PATHS: k2/csrc k2/python cmake CMakeLists.txt setup.py
  # Built-in names, or files such as library/bench/op.py. With "", the default variants are measured.
  WORKLOADS: ""
  # Further flags for `k2scale watch`.
  K2SCALE_FLAGS: --memory 4GiB
  # The first run creates this branch. A branch that holds anything else is refused.
  RESULTS_BRANCH: k2scale-results
  # asv's benchmarks.
  ASV_BENCH: ^cpu\.(compose|index)
  # Keys for the object "k2scale" of asv.conf.json, such as "workloads" or "memory".
  ASV_SETTINGS: "{}"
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
  measure:
    runs-on: ubuntu-24.04
    timeout-minutes: 355
    env:
      # Each runner has another host name, but their results are to form one series.
      K2SCALE_MACHINE: github-ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          # A run started by hand on another branch must not move the baseline.
          ref: ${{ github.event.repository.default_branch }}
          path: library
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/checkout@v7
        with:
          repository: ${{ env.K2SCALE_REPOSITORY }}
          ref: ${{ env.K2SCALE_REF }}
          path: k2scale
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          # Exact, since its path decides where torch's headers lie, and ccache keys on that.
          python-version: 3.12.10
      - uses: actions/cache/restore@v5
        with:
          path: |
            ~/.cache/k2scale
            ~/.cache/ccache
          key: k2scale-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: k2scale-
      - name: Install k2scale and ccache
        id: install
        run: |
          make -C k2scale env
          command -v ccache || { sudo apt-get update -qq && sudo apt-get install -qq ccache; }
          printf '%s\n' /usr/lib/ccache "$PWD/k2scale/.venv/bin" >> "$GITHUB_PATH"
          ccache --set-config compiler_check=content --set-config max_size=1G --zero-stats
      - name: Fetch the earlier results
        id: results
        run: |
          git init --quiet --initial-branch "$RESULTS_BRANCH" results
          earlier=refs/remotes/origin/$RESULTS_BRANCH
          if git -C library show-ref --quiet --verify "$earlier"; then
            git -C results pull --quiet ../library "$earlier"
            if [ ! -e results/.k2scale-results ]; then
              echo "::error::k2scale did not create $RESULTS_BRANCH. Choose another RESULTS_BRANCH."
              exit 2
            fi
          fi
          touch results/.k2scale-results
      - name: Compare each new commit with the one before
        timeout-minutes: 240
        run: |
          flags=(--repo library --summary "$GITHUB_STEP_SUMMARY")
          for word in $WORKLOADS $K2SCALE_FLAGS; do flags+=("$word"); done
          for need in $NEEDS; do flags+=(--needs "$need"); done
          for link in $FIND_LINKS; do flags+=(--find-links "$link"); done
          if [ -n "$BUILD_COMMAND" ]; then flags+=(--build "$BUILD_COMMAND"); fi
          for path in $WATCHED_PATHS; do flags+=(--path "$path"); done
          status=0
          k2scale watch "${flags[@]}" --results results || status=$?
          # 3 is no regression, and no pass either.
          if [ "$status" = 3 ]; then
            unknown="The newest commit could not be fully tested or traced. The log says what is missing."
            echo "::error title=k2scale: unknown::$unknown"
            printf '\n%s\n' "$unknown" >> "$GITHUB_STEP_SUMMARY"
          fi
          exit "$status"
      # The steps below run after a regression or an unknown answer too.
      - name: Run asv on the newest commit
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        timeout-minutes: 90
        run: |
          jq --argjson settings "$ASV_SETTINGS" '
            def words: [scan("[^[:space:]]+")];
            .project = (env.GITHUB_REPOSITORY | split("/")[1])
            | .project_url = env.GITHUB_SERVER_URL + "/" + env.GITHUB_REPOSITORY
            | .show_commit_url = .project_url + "/commit/"
            | .repo = "library"
            | .benchmark_dir = "k2scale/benchmarks"
            | .html_dir = "out/asv"
            | .k2scale += {needs: (env.NEEDS | words), find_links: (env.FIND_LINKS | words)}
            | .k2scale += $settings
            | if env.BUILD_COMMAND != "" then .build_command = env.BUILD_COMMAND else . end
          ' k2scale/asv.conf.json > asv.conf.json
          asv run --skip-existing-commits --show-stderr --bench "$ASV_BENCH" 'HEAD^!'
      - name: Keep the results
        if: ${{ always() && steps.results.outcome == 'success' }}
        working-directory: results
        env:
          # Only this step gets the token, so no build can push.
          TOKEN: ${{ github.token }}
        run: |
          git add --all --force -- . ':!*.lock'
          git diff --cached --quiet ||
            git -c user.name=k2scale -c user.email=k2scale@example.invalid commit -qm "Add results"
          login=$(printf 'x-access-token:%s' "$TOKEN" | base64 --wrap=0)
          git -c http.extraHeader="Authorization: Basic $login" \
            push "$(git -C ../library remote get-url origin)" "HEAD:refs/heads/$RESULTS_BRANCH"
      - name: Tidy the cache
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        run: |
          ccache --show-stats
          k2scale cache prune --older-than 7
          # While its log is in the cache, a build that failed by chance is not tried again.
          mkdir -p out ~/.cache/k2scale/logs
          mv ~/.cache/k2scale/logs out/logs
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        with:
          path: |
            ~/.cache/k2scale
            ~/.cache/ccache
          key: k2scale-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Make the report and asv's website
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        run: |
          k2scale report --results results --out out/report
          asv publish
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.results.outcome == 'success' }}
        with:
          name: k2scale-report
          path: out
