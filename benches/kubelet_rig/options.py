"""The command line of a run."""

import argparse
from pathlib import Path

from plan import ALL_SCENARIOS, ALL_WRITERS


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-end-to-end", allow_abbrev=False)
    add = parser.add_argument
    add("--quick", action="store_true", help="few pods and samples: shows only that it all works")
    add("--writers", nargs="+", choices=ALL_WRITERS, default=ALL_WRITERS)
    add("--scenarios", nargs="+", choices=ALL_SCENARIOS, default=ALL_SCENARIOS)
    add("--max-in-flight", type=positive, metavar="N", help="podstatus's, in place of its default")
    add("--repeat", type=positive, default=1, metavar="N", help="run N times and pool the samples")
    add("--transport", action="store_true", help="compare podstatus's transports, not the writers")
    add("--agent", type=Path, help=argparse.SUPPRESS)
    add("--built-with", action="append", default=[], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.transport and (options.max_in_flight or options.writers is not ALL_WRITERS):
        parser.error("--transport chooses the writer and its cap itself")
    return options


if __name__ == "__main__":
    # For the script: explains or rejects a command line before anything is built.
    print(*(["transport"] if (chosen := parse()).transport else chosen.writers))
