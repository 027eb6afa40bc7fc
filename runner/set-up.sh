#!/usr/bin/env bash
# Installs raghelm once in a job, and outputs the Python that has it and the library path that this needs.
set -euo pipefail

if [[ -n "$FETCHED_PYTHON" && "$RUNNER_OS" == Linux ]]; then
  # It finds its own library only in a hosted runner's tool cache. Last, so that the target's come first.
  export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${FETCHED_PYTHON%/bin/*}/lib"
fi
cd "$GITHUB_ACTION_PATH"
lock=runtime
if [[ -n "${RAGHELM_OBSERVABILITY_DB:-}" ]]; then lock=store; fi
# A job may use two versions of the action.
environment="$RUNNER_TEMP/raghelm-$lock-$(pwd | cksum | cut -d ' ' -f 1)"
if [[ ! -f "$environment/installed" ]]; then
  "${FOUND_PYTHON:-$FETCHED_PYTHON}" -I install.py "$lock" "$environment"
  touch "$environment/installed"
fi
python="$environment/bin/python"
if [[ "$RUNNER_OS" == Windows ]]; then python="$environment/Scripts/python.exe"; fi
printf 'python=%s\nlibrary-path=%s\n' "$python" "${LD_LIBRARY_PATH:-}" >>"$GITHUB_OUTPUT"
