"""The latest release, taken from the repository's history. The upgrade tests use it too."""

import compileall
import io
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "c4b7dda8910e49350d96dcfba3cac6c52e87c0e9"  # 0.1.0
SCHEMA_VERSION = 1


def unpack(folder: Path) -> None:
    """A process with `folder` first on its path then imports the release as `trioqueue`."""
    archive = subprocess.run(
        ["git", "archive", "--format=zip", COMMIT, "trioqueue"],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
    )
    if archive.returncode:
        raise RuntimeError(
            f"git cannot read the released commit {COMMIT} ({archive.stderr.decode().strip()}); "
            "use a clone with the whole history, or run `git fetch --unshallow`"
        )
    with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    # Or each process compiles it again where PYTHONDONTWRITEBYTECODE is set.
    compileall.compile_dir(folder, quiet=1)


@contextmanager
def first_on_path(folder: Path) -> Iterator[None]:
    """For the children that `multiprocessing` starts meanwhile, which take their parent's path."""
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
