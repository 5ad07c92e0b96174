"""`pyboost build`."""

import argparse
import sys

from ..dispatcher.compiled.build import BuildError, build
from .output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "CXX names the compiler, and XDG_CACHE_HOME the folder whose pyboost/ keeps the result."


def run(args: argparse.Namespace) -> int:
    try:
        show(f"The core is up to date: {build()}")
    except BuildError as error:
        sys.stderr.write(error.output)
        raise
    return 0
