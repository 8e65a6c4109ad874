"""The model file: an uncompressed zip of one JSON header and raw arrays."""

import errno
import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastboost.model.io.state import FORMAT, State, check_format, to_state
from fastboost.model.model import Model

_HEADER = "model.json"
_MOST_TRIES = 100


def save_model(model: Model, path: str | os.PathLike[str], header: dict[str, Any]) -> None:
    """`header` names the estimator and its parameters."""
    write_state({"format": FORMAT, **header, **to_state(model)}, path)


def write_state(state: State, path: str | os.PathLike[str]) -> None:
    """Write beside the target and then rename, so that a failure leaves the old file whole.

    A target's drafts have a folder, which each save clears of those that killed saves have left.
    """
    target = Path(os.path.realpath(path))
    drafts = target.with_name(
        f"{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}.saving"
    )
    try:
        for _ in range(_MOST_TRIES):  # another save to the target may clear this one's draft
            with suppress(FileNotFoundError):
                _replace(target, drafts, state)
                break
        else:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        with suppress(OSError):
            for stale in drafts.glob("*.tmp"):
                stale.unlink()
    except OSError as error:
        error.filename = os.fspath(path)  # the draft's name would mean nothing to the caller
        raise
    finally:
        with suppress(OSError):
            drafts.rmdir()


def _replace(target: Path, drafts: Path, state: State) -> None:
    with suppress(FileExistsError):
        drafts.mkdir()
    header = json.dumps({key: value for key, value in state.items() if key != "arrays"})
    draft = drafts / f"{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in {_HEADER: header, **state["arrays"]}.items():
                    archive.writestr(zipfile.ZipInfo(name), content)  # with no time stamp
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_state(path: str | os.PathLike[str]) -> State:
    content = Path(path).read_bytes()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            # Stored members that add up to no more than the file cannot claim memory beyond it.
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise ValueError("a member is compressed")
            if sum(max(m.file_size, m.compress_size) for m in members) > len(content):
                raise ValueError("its members are larger than it is")
            arrays = {member.filename: archive.read(member) for member in members}
        state = json.loads(arrays.pop(_HEADER))
        number = state["format"]
    except Exception as error:  # zipfile and json have a dozen ways to say so
        raise ValueError(
            f"{os.fspath(path)!r} is truncated or damaged, or is not a fastboost model: {error}."
        ) from error
    check_format(number)
    return {**state, "arrays": arrays}
