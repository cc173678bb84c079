"""How processes that warm up side by side take turns at being timed. bench/compare leads."""

import sys

HELP = "take turns with other processes, as bench/compare asks"


def wait_for_turn() -> None:
    print("ready", flush=True)
    sys.stdin.readline()


def wait_for_the_others() -> None:
    """Exiting keeps the device busy, so it waits until every process has had its turn."""
    sys.stdin.read()
