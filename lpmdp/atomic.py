"""Writes a file so that a failure leaves the old one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lpmdp.errors import ModelError


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path beside ``path``, with the same suffix, that takes its place if the block succeeds.

    A link is followed, and the file that is replaced passes on its permissions.
    """
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise ModelError(f"Cannot write {path}: it is not an ordinary file. Choose another name.")
    if target.exists() and not os.access(target, os.W_OK):
        raise ModelError(f"Cannot write {path}: it is read-only. Choose another name.")
    temporary = target.with_name(f".lpmdp-{uuid.uuid4().hex}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
        try:
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror or error}.") from error
