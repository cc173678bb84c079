"""How processes that warm up side by side take turns at being timed. bench/compare leads."""

import sys
from collections.abc import Iterable

HELP = "take turns with other processes, as bench/compare asks"


def turns(wait: bool) -> Iterable[object]:
    """One turn at once, or with `wait` one for each line of input."""
    if not wait:
        return [None]
    print("ready", flush=True)
    return sys.stdin
