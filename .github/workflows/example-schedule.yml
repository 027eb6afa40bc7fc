# Detects drift, and renews the baseline before its artifact expires. This is a separate workflow because
# GitHub disables a scheduled one, with all its triggers, when a public repository is idle for 60 days.
name: example-schedule

on:
  schedule:
    - cron: "23 5 * * 1"

permissions: {}

jobs:
  baseline:
    # All that the called workflow's jobs ask for.
    permissions:
      contents: read
      actions: write
      pull-requests: write
      statuses: write
    uses: ./.github/workflows/example.yml # zizmor: ignore[secrets-inherit] it is in this repository
    secrets: inherit
