# This repository's gates: src/gpugate/templates/github.yml with its two settings filled in. A test keeps them in step.
name: gpugate

env:
  GPUGATE_SOURCE: .[decoder]
  POLICY: pull-request
  SHARDS: 2

  GPUGATE_CACHE: ${{ github.workspace }}/.gpugate/cache
  BASE: ${{ github.base_ref && format('origin/{0}', github.base_ref) || github.event.merge_group.base_sha || '' }}
  # Adding the label starts a run, and only that run accepts a plan that checks less. A merge queue has no labels,
  # but a pull request enters it only after `gate` has accepted its plan.
  ACCEPT: ${{ (github.event.label.name == 'accept-narrowed' || github.event_name == 'merge_group') && 'yes' || '' }}

on:
  push:
    branches: [main]
  pull_request:
    # `edited` is how GitHub reports a new base branch. A new title or description runs everything too: a run that
    # skipped `gate` would count as a success, and replace a red verdict.
    types: [opened, synchronize, reopened, labeled, edited]
  merge_group:
  schedule:
    - cron: "23 3 * * 0" # this run reuses nothing

permissions:
  actions: read # for the default branch's results
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      push: ${{ steps.earlier.outputs.push }}
      schedule: ${{ steps.earlier.outputs.schedule }}
    steps:
      - &checkout
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # the policy is read from the base branch
          persist-credentials: false
      - &install
        name: Install
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "${GPUGATE_SOURCE:?set it at the top of this workflow}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Split the plan into shards
        id: plan
        run: |
          matrix=$(gpugate plan --matrix "$SHARDS")
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"
      # Both count, so that a push cannot hide what the scheduled run found.
      - name: Find the default branch's last push and its last scheduled run
        id: earlier
        if: github.event_name != 'schedule'
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ github.event.repository.default_branch }}
        run: |
          last() {
            gh run list --workflow "$GITHUB_WORKFLOW" --branch "$BRANCH" --event "$1" --status "$2" \
              --limit 1 --json databaseId --jq '.[].databaseId'
          }
          # A query that fails could hide a red run, so then every test runs.
          push=$(last push success && last push failure) || exit 0
          schedule=$(last schedule success && last schedule failure) || exit 0
          echo "push=$(sort -n <<< "$push" | tail -n 1)" >> "$GITHUB_OUTPUT"
          echo "schedule=$(sort -n <<< "$schedule" | tail -n 1)" >> "$GITHUB_OUTPUT"

  host:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - *checkout
      - *install
      - name: Build, and run the gates that need no GPU
        run: >-
          gpugate run --no-device --results ".gpugate/results/host-$GITHUB_RUN_ATTEMPT"
          ${POLICY:+--policy "$POLICY"} ${BASE:+--policy-from "$BASE"} ${ACCEPT:+--accept-narrowed}
      - &evidence
        name: Keep the evidence
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: results-${{ github.job }}-${{ strategy.job-index }}-${{ github.run_attempt }}
          path: .gpugate/results
          include-hidden-files: true
      - name: Share the builds
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: builds
          path: .gpugate/cache
          include-hidden-files: true
          if-no-files-found: ignore
          overwrite: true
          retention-days: 3

  device:
    needs: [plan, host]
    # A fork's code runs on the GPU only when a maintainer adds the label run-on-gpu, or queues it for merging. A fork
    # can edit this file, so also require approval for all external contributors in the repository's Actions settings.
    if: >-
      !cancelled() && needs.plan.result == 'success' && (
      github.event_name != 'pull_request' ||
      github.event.pull_request.head.repo.full_name == github.repository ||
      contains(github.event.pull_request.labels.*.name, 'run-on-gpu') &&
      (github.event.label.name == 'run-on-gpu' || github.event.label.name == 'accept-narrowed'))
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - *checkout
      - *install
      - name: Fetch the builds
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: builds
          merge-multiple: true
          path: .gpugate/cache
      - name: Fetch the last push's results
        id: push
        if: needs.plan.outputs.push
        continue-on-error: true # then every test runs
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          run-id: ${{ needs.plan.outputs.push }}
          github-token: ${{ github.token }}
          pattern: results-device-*
          merge-multiple: true
          path: ${{ runner.temp }}/earlier/push
      - name: Fetch the last scheduled run's results
        id: schedule
        if: needs.plan.outputs.schedule
        continue-on-error: true # then every test runs
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          run-id: ${{ needs.plan.outputs.schedule }}
          github-token: ${{ github.token }}
          pattern: results-device-*
          merge-multiple: true
          path: ${{ runner.temp }}/earlier/schedule
      - name: Run this shard of the gates that need a GPU
        env:
          SHARD: ${{ matrix.shard }}
          # One run's results alone could hide a failure in the other's.
          EARLIER: >-
            ${{ steps.push.outcome != 'failure' && steps.schedule.outcome != 'failure'
            && (needs.plan.outputs.push || needs.plan.outputs.schedule) || '' }}
        run: >-
          gpugate run --device --shard "$SHARD" --results ".gpugate/results/device-${SHARD%/*}-$GITHUB_RUN_ATTEMPT"
          ${EARLIER:+--reuse "$RUNNER_TEMP/earlier"}
          ${POLICY:+--policy "$POLICY"} ${BASE:+--policy-from "$BASE"} ${ACCEPT:+--accept-narrowed}
      - *evidence

  gate:
    needs: [plan, host, device]
    if: always() # GitHub counts a skipped required job as a success
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - *checkout
      - *install
      - name: Fetch the evidence
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results-*
          merge-multiple: true
          path: .gpugate/results
      - name: Judge the whole plan
        if: always()
        run: |
          gpugate plan --results .gpugate/results/plan > /dev/null
          gpugate status .gpugate/results --results gate-results \
            ${POLICY:+--policy "$POLICY"} ${BASE:+--policy-from "$BASE"} ${ACCEPT:+--accept-narrowed}
      - name: Keep the reports
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: gate-reports
          path: gate-results
          overwrite: true
