#!/usr/bin/env bash
# Outputs a Python that can run raghelm, if the job has one.
set -euo pipefail

for name in python3 python; do
  if "$name" -I -c 'import ensurepip, pip, sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null; then
    echo "python=$(command -v "$name")" >>"$GITHUB_OUTPUT"
    break
  fi
done
