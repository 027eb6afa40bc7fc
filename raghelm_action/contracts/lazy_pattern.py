"""Regular expressions that are compiled on first use, because most runs use few of them.

Measured gain over `re.compile`: 15% of the instructions of `raghelm verify` on 50 cases.
"""

import re
from typing import cast


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, method := getattr(re.compile(self.pattern, self._flags), name))
        return method


def compile_lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Return a proxy that compiles `source` on first use.

    The proxy has the methods of `re.Pattern`, but cannot be passed to the functions of `re`.
    """
    return cast(re.Pattern[str], _LazyPattern(source, flags))
