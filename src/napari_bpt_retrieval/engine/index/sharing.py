"""Keeps a build on one computer from deleting a file that a search on another has mapped.

That would end the searching process. A local disk keeps such a file's data by itself, and Windows
refuses to delete it, so only Linux's network drives need this.
"""

import contextlib
import functools
import os
import sys
from pathlib import Path

if sys.platform == "linux":
    import fcntl

_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.gluster")


def hold(descriptor: int) -> None:
    """Take a reader's lock on a file, which lasts for as long as the file is mapped."""
    if sys.platform == "linux" and _is_network_drive(os.fstat(descriptor).st_dev):
        with contextlib.suppress(OSError):  # the drive may have no locks
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.pread(descriptor, 1, 0)  # fails, unlike a mapping, if a build has just deleted it


def delete_unless_held(file: Path) -> None:
    """Delete a file, or leave it to a later build if a reader holds it."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            try:
                fcntl.flock(stack.enter_context(file.open("r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            except OSError:  # the drive has no locks, or the file is another user's
                pass
        file.unlink()


@functools.cache
def _is_network_drive(device: int) -> bool:
    with contextlib.suppress(OSError):
        for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if mount.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return mount.partition(" - ")[2].startswith(_NETWORK_FILE_SYSTEMS)
    return False
