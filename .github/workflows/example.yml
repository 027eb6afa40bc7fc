# Gates the example with both actions, as they are in this commit.
name: example

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled, unlabeled]
  pull_request_review:
    types: [submitted, dismissed]
  merge_group:
  # These three record the baseline. example-schedule.yml calls this workflow.
  push:
    branches: [main]
  workflow_dispatch:
  workflow_call:

permissions: {}

# A push to a pull request cancels the run of the push before it. An old run that runs again cancels none.
concurrency:
  group: >-
    ${{ github.workflow }}-${{ github.event.action == 'synchronize' && github.run_attempt == 1
    && github.ref || github.run_id }}
  cancel-in-progress: true

jobs:
  container:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # the baseline and earlier evidence
      pull-requests: write # the comment
      statuses: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./
        with:
          name: handbook (container)
          config: examples/handbook/raghelm.yaml
          install: pip install -r examples/handbook/requirements.txt

  runner:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # the baseline and earlier evidence
      pull-requests: write # the comment
      statuses: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./runner
        with:
          name: handbook (runner)
          config: examples/handbook/raghelm.yaml
          install: pip install -r examples/handbook/requirements.txt

  # An approval starts a new run, and the commit's earlier runs stay red until this runs them again.
  rerun:
    needs: [container, runner]
    if: >-
      !cancelled() && github.run_attempt == 1
      && (github.event.review || github.event.label || github.event.changes.base)
    runs-on: ubuntu-latest
    permissions:
      actions: write
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./runner
        with:
          task: rerun
