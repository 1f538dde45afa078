"""Files as a model hub leaves them."""

import os

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90387606\n"


def as_in_a_cache(folder, blobs):
    """Each file moves to `blobs` under a meaningless name, and leaves a relative link."""
    blobs.mkdir()
    for number, file in enumerate(sorted(folder.iterdir())):
        file.rename(blob := blobs / f"{number:04}")
        file.symlink_to(os.path.relpath(blob, folder))
