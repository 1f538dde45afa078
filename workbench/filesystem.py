"""Opening and writing the user's files. A file is written all at once, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

from workbench.errors import WorkbenchError


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(f"expected the path of a file, not {type(path).__name__}")
    if "\0" in str(path):
        raise WorkbenchError("a path cannot hold a null character")
    return Path(os.path.expanduser(path))


@contextmanager
def opened(path: Path) -> Iterator[BufferedReader]:
    """The file, for reading. A pipe or a device is refused, because it might never end."""
    try:
        if path.exists() and not path.is_file():
            raise WorkbenchError(f"cannot read {path}: it is {'a folder' if path.is_dir() else 'not a file'}")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise WorkbenchError(f"cannot read {str(path)[:300]}: {error.strerror}") from None


def companion(path: Path, name: str) -> Path:
    """The file that the one at `path` refers to by `name`, with its links resolved.

    A stranger's model must not make us read other files, so it has to lie in the folder of `path`. In a
    Hugging Face cache both are links into one other folder, so that of the resolved `path` counts too.
    """
    folders = Path(os.path.realpath(path.parent)), Path(os.path.realpath(path)).parent
    relative = Path(os.path.normpath(as_path(f"./{name}")))
    if not (os.path.isabs(name) or relative.parts[:1] == (os.pardir,)):
        named = next(filter(os.path.lexists, (each / relative for each in folders)), folders[0] / relative)
        if any(map((found := Path(os.path.realpath(named))).is_relative_to, folders)):
            return found
    raise WorkbenchError(
        f"cannot read {path}: it refers to `{name[:300]}`, which leads out of its folder. "
        "Copy that file into the folder."
    )


def save_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(as_path(path)) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file beside `path`, which takes its place once it is whole and on the disk."""
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.parent / f".workbench-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise WorkbenchError(
                f"cannot save {path}: it is {'a folder' if target.is_dir() else 'not a file'}"
            )
        if target.exists() and not os.access(target, os.W_OK):
            raise WorkbenchError(f"cannot save {path}: it is read-only")
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise WorkbenchError(f"cannot save {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
