name: raghelm
description: The release gate for RAG and LLM applications. Blocks a regression, and keeps hashed evidence of why.
branding:
  icon: shield
  color: green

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
  reason:
    description: The reason, in one line.
  exit-code:
    description: >-
      0 ship, 1 block or evidence that fails verification, 2 could not evaluate, 3 review. Empty for a shard.
  bundle:
    description: The bundle's directory, from the workspace. Empty when none was written.
  manifest-sha256:
    description: The SHA-256 of the bundle's manifest.
  artifact-name:
    description: The name of the bundle's artifact, by which later runs find it.
  cache:
    description: The directory of the judge's cache. Empty when there is none.
  cache-name:
    description: The name of the cache's artifact.

runs:
  using: docker
  image: Dockerfile
  args: [action]
