"""The file format of the cache, prepared features and the feature store.

A record is an uncompressed .npz: one array per array-valued entry, and `record.json` for the format
number, a key that says what the content depends on, and every other entry. Nothing is pickled, and the
zip's checksums reveal damage.
"""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np

from scanjudge.core.errors import BadFileError
from scanjudge.core.types import Record
from scanjudge.io.folders import replacing
from scanjudge.io.streams import refusing

FORMAT = 1


def fingerprint(*values: object) -> str:
    """SHA-256 of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def write_record(path: Path, record: Record, key: str) -> None:
    arrays = {name: value for name, value in record.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in record.items() if name not in arrays}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        index = {"format": FORMAT, "key": key, "arrays": list(arrays), "values": plain}
        archive.writestr("record.json", json.dumps(index))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_record(path: Path, key: str | None = None, *, arrays: bool = True) -> Record:
    """Raises `BadFileError` if the file is absent, damaged, of another format or, given `key`, stale."""
    with refusing(BadFileError("stored file is damaged")):
        if not path.exists():
            raise BadFileError("stored file is absent")
        with zipfile.ZipFile(path) as archive:
            index = json.loads(archive.read("record.json"))
            if index["format"] != FORMAT:
                raise BadFileError("stored in a format that this version does not know", f"format {index['format']}")
            if key is not None and index["key"] != key:
                raise BadFileError("stored for other files, weights or settings")
            record: Record = index["values"]
            if not arrays:
                return record
            for name in index["arrays"]:
                with archive.open(f"{name}.npy") as member:
                    record[name] = np.lib.format.read_array(member, allow_pickle=False)
                    if member.read(1):  # reaching the end is what verifies the checksum
                        raise ValueError("more data than the array's header declares")
            return record
