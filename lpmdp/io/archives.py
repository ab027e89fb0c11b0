"""Tar archives, plain or packed with gzip or xz, as Storm and PRISM write them.

ISA-L unpacks gzip three times as quickly as the standard library does.
"""

import io
import lzma
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from lpmdp.atomic import atomic
from lpmdp.errors import ModelError

MAX_SIZE = 8 << 30  # bytes, after unpacking
MAX_RATIO = 1000  # models pack about 10 to 1, and their most regular arrays 100 to 1
MAX_MEMBERS = 10_000
_SLACK = 1 << 20  # bytes: the longest header, and what even the smallest file may unpack to
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": igzip.open, b"\xfd7": lzma.open}
_DAMAGE = (EOFError, isal_zlib.error, igzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, RecursionError)


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """The file's bytes as a stream. Damage that shows while the block reads them is a `ModelError`."""
    with path.open("rb") as file:
        opener = _OPENERS.get(file.peek(2)[:2])
        try:
            with file if opener is None else opener(file) as stream:
                yield stream
        except _DAMAGE as error:
            raise ModelError(
                f"The file cannot be unpacked ({error}). It is cut short, or not of the kind that its name says."
            ) from None


def is_tar(stream: Any) -> bool:
    """Whether a stream, which is left at its start, holds an archive."""
    found = stream.read(tarfile.BLOCKSIZE)[257:263] in (b"ustar\0", b"ustar ")
    stream.seek(0)
    return found


def members(stream: Any, bytes_on_disk: int) -> Iterator[tuple[str, int, IO[bytes]]]:
    """The name, size and content of each file. Read each before asking for the next."""
    limit = min(MAX_SIZE, MAX_RATIO * bytes_on_disk + _SLACK)
    too_large = ModelError(
        f"The archive passes the limit of {MAX_SIZE >> 30} GiB unpacked, of {MAX_RATIO:,} times its packed size, or of "
        f"{MAX_MEMBERS:,} files. Export the model with fewer rewards and labels, or without compression."
    )
    archive = tarfile.TarFile(fileobj=_ShortReads(stream))  # type: ignore[arg-type]
    for count, member in enumerate(archive, 1):
        if count > MAX_MEMBERS or not 0 <= member.size <= limit - member.offset_data:
            raise too_large
        if member.isfile() and not member.issparse():
            yield member.name.removeprefix("./").lstrip("/"), member.size, _Part(stream, member.size)  # type: ignore[misc]
    while stream.read(_SLACK):  # the checksum is tested at the end
        if stream.tell() > limit:
            raise too_large


def write_archive(path: Path, files: Iterable[tuple[str, IO[bytes]]]) -> None:
    """Writes these named streams as a gzipped tar, which is the same whenever they are."""
    with (
        atomic(path) as temporary,
        temporary.open("wb") as raw,
        igzip.IGzipFile("", "wb", fileobj=raw, mtime=0) as packed,
        tarfile.TarFile(fileobj=packed, mode="w", copybufsize=_SLACK) as archive,
    ):
        for name, content in files:
            member = tarfile.TarInfo(name)
            member.size = content.seek(0, io.SEEK_END)
            content.seek(0)
            archive.addfile(member, content)


class _ShortReads:
    """What `tarfile` sees of a stream. It reads a header whole, whatever length that claims."""

    def __init__(self, stream: Any):
        self._stream, self.tell, self.seek = stream, stream.tell, stream.seek

    def read(self, size: int) -> Any:
        if not 0 <= size <= _SLACK:
            raise tarfile.ReadError(f"a header is past the limit of {_SLACK >> 20} MiB")
        return self._stream.read(size)


class _Part(io.RawIOBase):
    """The next bytes of a stream. Unlike those of `tarfile`, they are read straight into the caller's memory."""

    def __init__(self, stream: Any, size: int):
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer).cast("B")[: self._left]
        if self._stream.readinto(wanted) < len(wanted):
            raise EOFError("it ends within a file")
        self._left -= len(wanted)
        return len(wanted)
