"""Writes that leave either the whole new file or the old one."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike, private: bool = False) -> Iterator[Path]:
    """A temporary path that replaces `path` once it is whole and on disk, and otherwise goes.

    A file that is replaced keeps its permissions. A new `private` one is its owner's alone.
    """
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        old = path.stat() if path.exists() else None
        temporary.touch(0o600 if private or old else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if old is not None:
            _take_permissions(temporary, old)
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def _take_permissions(path: Path, old: os.stat_result) -> None:
    if hasattr(os, "chown"):
        for owner in old.st_uid, -1:  # only root may give a file away
            with suppress(OSError):
                os.chown(path, owner, old.st_gid)
    # What one group was allowed must not pass to another.
    barred = 0 if path.stat().st_gid == old.st_gid else stat.S_IRWXG
    with suppress(PermissionError):  # some file systems have no modes
        path.chmod(stat.S_IMODE(old.st_mode) & ~barred)


def write_atomically(path: PathLike, content: bytes, private: bool = False) -> None:
    with atomic_path(path, private) as temporary:
        temporary.write_bytes(content)
