name: raghelm on the runner
description: The raghelm gate with the job's own toolchain and localhost, on Linux, macOS and Windows.

inputs:
  task:
    description: >-
      `gate`; `merge` joins this run's shards; `verify` checks a bundle; `comment` posts for a fork under
      workflow_run; `rerun` runs the commit's stale jobs again.
    default: gate
  config:
    description: The config, from the repository's root.
    default: raghelm.yaml
  mode:
    description: >-
      `local`, `demo`, `staging` or `production`. The default is `production` for a tag and for `verify`, else
      `staging`.
  token:
    description: The token for GitHub's API. The target never gets it.
    default: ${{ github.token }}
  install:
    description: >-
      A bash command that installs the target's dependencies, run in the repository's root in a new virtual
      environment.
  name:
    description: >-
      Tells this gate's comment, status and baseline from others. The default is the config's path and the
      matrix's values.
  matrix:
    description: The job's matrix values, for the default `name`. Leave it unset.
    default: ${{ toJSON(matrix) }}
  release-candidate:
    description: >-
      The name or version to record. The default is the tag. For `verify`, the tag whose release holds the
      bundle.
  baseline:
    description: A bundle's directory to compare with, in place of the base branch's artifact.
  passes:
    description: Run the suite this many times, no more.
  shard:
    description: "`I/N` runs one part of the suite, for `task: merge`. It gives no verdict."
  comment:
    description: Whether to comment on the pull request.
    default: "true"
  status:
    description: Whether to set a commit status.
    default: "true"
  approval-label:
    description: The label that approves a pull request's head.
    default: raghelm-approved
  self-approval:
    description: Whether the author's own label counts even though others have write access.
    default: "false"
  bundle:
    description: >-
      For `verify`, the bundle's directory; the default is the newest one on the tag's release. For `merge`, a
      directory of downloaded artifacts; the default is this run's.
  sha:
    description: For `verify`, the commit that the evidence must be of. The default is the job's.
  policy:
    description: For `verify`, the policy that the verdict must have been decided under.
  manifest-sha256:
    description: For `verify`, the SHA-256 that the manifest must have.

outputs:
  decision:
    description: "`ship`, `review`, `block`, or `error` when there is no verdict. Empty for a shard."
    value: ${{ steps.raghelm.outputs.decision }}
  reason:
    description: The reason, in one line.
    value: ${{ steps.raghelm.outputs.reason }}
  exit-code:
    description: >-
      0 ship, 1 block or evidence that fails verification, 2 could not evaluate, 3 review. Empty for a shard.
    value: ${{ steps.raghelm.outputs.exit-code }}
  bundle:
    description: The bundle's directory, from the workspace. Empty when none was written.
    value: ${{ steps.raghelm.outputs.bundle }}
  manifest-sha256:
    description: The SHA-256 of the bundle's manifest.
    value: ${{ steps.raghelm.outputs.manifest-sha256 }}
  artifact-name:
    description: The name of the bundle's artifact, by which later runs find it.
    value: ${{ steps.raghelm.outputs.artifact-name }}
  cache:
    description: The directory of the judge's cache. Empty when there is none.
    value: ${{ steps.raghelm.outputs.cache }}
  cache-name:
    description: The name of the cache's artifact.
    value: ${{ steps.raghelm.outputs.cache-name }}

runs:
  using: composite
  steps:
    - id: found
      name: Look for Python 3.14 or later
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/find-python.sh"
    - id: fetched
      if: ${{ !steps.found.outputs.python }}
      uses: actions/setup-python@6d4fd22b20465ccc0f7354476588e8df7c9ca0e0 # v7.1.0
      with:
        python-version: "3.14"
        # The job's own Python stays the one that runs the target.
        update-environment: false
    - id: installed
      name: Install raghelm
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/set-up.sh"
      env:
        FOUND_PYTHON: ${{ steps.found.outputs.python }}
        FETCHED_PYTHON: ${{ steps.fetched.outputs.python-path }}
    - id: raghelm
      name: Run raghelm
      shell: bash
      # -I keeps the workspace's modules and PYTHONPATH out of raghelm. exec lets a cancellation reach it.
      run: exec "$RAGHELM_PYTHON" -I -m raghelm_action action
      env:
        RAGHELM_PYTHON: ${{ steps.installed.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.installed.outputs.library-path }}
        # GitHub gives a command no results service. The steps below upload, on other runners too.
        ACTIONS_RESULTS_URL: ""
        INPUT_TASK: ${{ inputs.task }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_INSTALL: ${{ inputs.install }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_MATRIX: ${{ inputs.matrix }}
        INPUT_RELEASE_CANDIDATE: ${{ inputs.release-candidate }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_PASSES: ${{ inputs.passes }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_STATUS: ${{ inputs.status }}
        INPUT_APPROVAL_LABEL: ${{ inputs.approval-label }}
        INPUT_SELF_APPROVAL: ${{ inputs.self-approval }}
        INPUT_BUNDLE: ${{ inputs.bundle }}
        INPUT_SHA: ${{ inputs.sha }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_MANIFEST_SHA256: ${{ inputs.manifest-sha256 }}
    - id: evidence
      name: Upload the evidence
      if: ${{ always() && steps.raghelm.outputs.upload-evidence }}
      continue-on-error: true
      uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
      with:
        name: ${{ steps.raghelm.outputs.upload-evidence-name }}
        path: ${{ steps.raghelm.outputs.upload-evidence }}
        include-hidden-files: true
        overwrite: true
    - id: cache
      name: Upload the judge's cache
      if: ${{ always() && steps.raghelm.outputs.upload-cache }}
      continue-on-error: true
      uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
      with:
        name: ${{ steps.raghelm.outputs.upload-cache-name }}
        path: ${{ steps.raghelm.outputs.upload-cache }}
        include-hidden-files: true
        overwrite: true
        retention-days: 14
    - id: resume
      name: Upload a cancelled run's scores
      if: ${{ always() && steps.raghelm.outputs.upload-resume }}
      continue-on-error: true
      uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
      with:
        name: ${{ steps.raghelm.outputs.upload-resume-name }}
        path: ${{ steps.raghelm.outputs.upload-resume }}
        include-hidden-files: true
        overwrite: true
        retention-days: 7
    - id: recording
      name: Upload the encrypted recording
      if: ${{ always() && steps.raghelm.outputs.upload-recording }}
      continue-on-error: true
      uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
      with:
        name: ${{ steps.raghelm.outputs.upload-recording-name }}
        path: ${{ steps.raghelm.outputs.upload-recording }}
        include-hidden-files: true
        overwrite: true
        retention-days: 14
    - id: text
      name: Upload the encrypted answers
      if: ${{ always() && steps.raghelm.outputs.upload-text }}
      continue-on-error: true
      uses: actions/upload-artifact@cf430e030ddbb5b0abf93d22962f4752f3646cd9 # v7.0.2
      with:
        name: ${{ steps.raghelm.outputs.upload-text-name }}
        path: ${{ steps.raghelm.outputs.upload-text }}
        include-hidden-files: true
        overwrite: true
        retention-days: 30
    - name: Warn that the evidence was not uploaded
      if: ${{ always() && steps.evidence.outcome == 'failure' }}
      shell: bash
      run: printf '%s\n' "$WARNING"
      env:
        WARNING: ${{ steps.raghelm.outputs.upload-warning }}
