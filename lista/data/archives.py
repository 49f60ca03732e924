"""Zip files, opened only if they are within the limits."""

import zipfile
from pathlib import Path

from lista._core.errors import InputError

MAX_MEMBERS = 1_000_000
MAX_MEMBER_BYTES = 2**31
MAX_TOTAL_BYTES = 2**35


def open_zip(path: Path, encoding: str = "utf-8") -> zipfile.ZipFile:
    """`encoding` is for the names that are not marked as UTF-8."""
    try:
        archive = zipfile.ZipFile(path, metadata_encoding=encoding)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged, or is not a zip file: {error}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} has names that are not UTF-8; give their encoding, as in data.encoding=cp437"
        ) from None
    sizes = [member.file_size for member in archive.infolist()]
    for amount, limit, unit in (
        (len(sizes), MAX_MEMBERS, "files"),
        (max(sizes, default=0), MAX_MEMBER_BYTES, "bytes in one file"),
        (sum(sizes), MAX_TOTAL_BYTES, "bytes"),
    ):
        if amount > limit:
            archive.close()
            raise InputError(f"{path} unpacks to {amount:,} {unit}; the limit is {limit:,}")
    return archive
