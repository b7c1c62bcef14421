"""Fails unless each requirement on the command line is met by the version that is installed."""

import sys
from importlib.metadata import version

from packaging.requirements import Requirement

if __name__ == "__main__":
    for requirement in map(Requirement, sys.argv[1:]):
        if requirement.marker is None or requirement.marker.evaluate():
            installed = version(requirement.name)
            if installed not in requirement.specifier:
                sys.exit(f"{requirement} is wanted, but {installed} is installed")
