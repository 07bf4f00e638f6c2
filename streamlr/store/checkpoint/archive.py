"""Writing and reading an export as a stream. `engine/storage/archive.py` defines its format."""

import io
import json
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO

from streamlr.core.records.settings import Settings
from streamlr.engine.group import RegressionGroup
from streamlr.engine.storage.archive import read_archive
from streamlr.engine.storage.checkpoint import FORMAT, check_format
from streamlr.errors import ConflictError, DamagedError

# The size of a chunk, which is loaded at once and written to Redis in one command.
MAX_CHUNK_BYTES, MAX_CHUNK_KEYS = 4 << 20, 1000


class ArchiveWriter:
    """Writes the regressions of any number of groups to `file`, which need not be seekable."""

    def __init__(self, file: IO[bytes]) -> None:
        self._archive = zipfile.ZipFile(file, "w")
        self._regressions = self._archive.open(zipfile.ZipInfo("lines"), "w", force_zip64=True)
        self._settings: Settings | None = None
        self._lengths: dict[str, int] = {}

    def add_group(self, group: RegressionGroup) -> None:
        self._settings = self._settings or group.settings
        if not group.settings.learns_like(self._settings):
            raise ConflictError("the model was reset during the export")
        for key in group:
            self._lengths[key] = self._regressions.write(group.dump(key))

    def write_index(self) -> None:
        """Complete the archive. Without this, a reader rejects it as damaged."""
        assert self._settings
        self._regressions.close()
        index = json.dumps({"format": FORMAT, "lengths": self._lengths})
        self._archive.writestr(zipfile.ZipInfo("settings"), self._settings.model_dump_json())
        self._archive.writestr(zipfile.ZipInfo("index"), index)

    def close(self) -> None:
        self._regressions.close()
        self._archive.close()


class ArchiveReader:
    """Reads the archive in the seekable `file`, of any format."""

    def __init__(self, file: IO[bytes]) -> None:
        self._regressions: IO[bytes]
        self.lengths: dict[str, int]
        """The size of each key's regression."""
        with _report_damage():
            archive = zipfile.ZipFile(file)
            members = {i.filename: i for i in archive.infolist() if not i.compress_type}
            if "index" in members:
                index = json.loads(archive.read(members["index"]))
                check_format(index["format"])
                self.settings = Settings.load(archive.read(members["settings"]))
                self.lengths = dict(index["lengths"].items())
                self._regressions = archive.open(members["lines"])
            else:  # format 1 holds one regression
                file.seek(0)
                self.settings, checkpoints = read_archive(file.read())
                self.lengths = {"": len(checkpoints[""])}
                self._regressions = io.BytesIO(checkpoints[""])

    def read_chunks(self) -> Iterator[dict[str, bytes]]:
        """Yield the regressions by key, a few at a time."""
        chunk: dict[str, bytes] = {}
        chunk_size = 0
        with _report_damage():
            for key, length in self.lengths.items():
                if chunk_size >= MAX_CHUNK_BYTES or len(chunk) >= MAX_CHUNK_KEYS:
                    yield chunk
                    chunk, chunk_size = {}, 0
                chunk[key] = self._regressions.read(length)
                chunk_size += length
        yield chunk


def load_regressions(settings: Settings, checkpoints: dict[str, bytes]) -> RegressionGroup:
    group = RegressionGroup(settings)
    for key, data in checkpoints.items():
        group.load(key, data)
    return group


@contextmanager
def _report_damage() -> Generator[None]:
    errors = AttributeError, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError
    try:
        yield
    except (zipfile.BadZipFile, *errors) as error:
        raise DamagedError("the file is damaged, or is not an export of streamlr") from error
