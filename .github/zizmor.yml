rules:
  unpinned-uses:
    config:
      policies:
        # The documented workflows follow this action's moving major tag.
        greynewell/raghelm-action/*: ref-pin
        "*": hash-pin
  # It asks for `uses: $/`, which actionlint 1.7 refuses.
  self-repository:
    disable: true
