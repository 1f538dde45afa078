"""Writing a file all at once, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from workbench.errors import WorkbenchError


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
