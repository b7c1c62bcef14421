"""The temporary folder that holds a running server's socket."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from .account import Account
from .home import Home, KeeperError

PREFIX = "trioqueue-"

# A socket's whole path must fit in 104 bytes, and PostgreSQL splits its setting at commas.
_SHORT_AND_PLAIN = re.compile(r"/[\w./-]{1,48}", re.ASCII)


def make_scratch(home: Home, account: Account) -> Path:
    # The inode tells this folder's leftovers from those of a folder that it was copied from.
    prefix = f"{PREFIX}{home.path.stat().st_ino % 16**8:x}-"
    scratch = _emptied_leftover(home, prefix)
    if scratch is None:
        scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=_temporary_root(account)))
        home.scratch_link.unlink(missing_ok=True)
        home.scratch_link.symlink_to(scratch)
    if account.drops_root:
        scratch.chmod(0o711)
    account.make_folder(home.socket_folder())
    return scratch


def remove_scratch(home: Home, scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    with suppress(OSError):
        # If the folder was deleted and made again, the link is another keeper's.
        if home.scratch_link.readlink() == scratch:
            home.scratch_link.unlink()


def _emptied_leftover(home: Home, prefix: str) -> Path | None:
    """A killed keeper's folder. Using it again keeps the URL good for users that outlived it."""
    with suppress(OSError):
        leftover = home.scratch_link.readlink()
        if leftover.name.startswith(prefix) and leftover.lstat().st_uid == os.geteuid():
            shutil.rmtree(leftover)
            leftover.mkdir(mode=0o700)
            return leftover
    return None


def _temporary_root(account: Account) -> str:
    for root in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        usable = _SHORT_AND_PLAIN.fullmatch(root) and os.access(root, os.W_OK)
        if usable and account.can_reach(Path(root)):
            return root
    raise KeeperError("there is no place for its socket; set TMPDIR to a short, writable path")
