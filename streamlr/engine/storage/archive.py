"""The file that `to_bytes` writes: a ZIP of the settings, the keys and their checkpoints."""

import io
import json
import zipfile
from collections.abc import Mapping
from itertools import accumulate

from streamlr.core.records.settings import Settings
from streamlr.engine.storage import checkpoint
from streamlr.errors import DamagedError
lazy from streamlr.engine.storage import format1


def write_archive(settings: Settings, checkpoints: Mapping[str, bytes]) -> bytes:
    """Return an archive of `settings` and each key's checkpoint."""
    lengths = {key: len(data) for key, data in checkpoints.items()}
    members = {
        "index": json.dumps({"format": checkpoint.FORMAT, "lengths": lengths}).encode(),
        "settings": settings.model_dump_json().encode(),
        "lines": b"".join(checkpoints.values()),
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)
    return file.getvalue()


def read_archive(data: bytes) -> tuple[Settings, dict[str, bytes]]:
    """Return the settings and each key's checkpoint from the archive `data`, of any format."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            stored = [i for i in archive.infolist() if i.compress_type == zipfile.ZIP_STORED]
            members = {info.filename: archive.read(info) for info in stored}
        if "index" not in members:
            settings, converted = format1.upgrade_checkpoint(members)
            return settings, {"": converted}
        index = json.loads(members["index"])
        checkpoint.check_format(index["format"])
        lengths, checkpoints = index["lengths"], members["lines"]
        ends = zip(lengths, accumulate(lengths.values()), strict=True)
        by_key = {key: checkpoints[end - lengths[key] : end] for key, end in ends}
        return Settings.load(members["settings"]), by_key
    except (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, KeyError, TypeError) as error:
        raise DamagedError("the file is damaged, or is not an export of streamlr") from error
