"""A view's ES modules and stylesheets, as the two strings that anywidget takes.

anywidget evaluates `_esm` from a Blob, where a relative import has nothing to be relative to. So `_esm` is a
small loader that carries the modules' sources and links them in the browser.
"""

import json
import re
from pathlib import Path

_FRONTEND = Path(__file__).with_name("frontend")
_IMPORT = re.compile(r'from "\./([\w.]+)"')


def script(entry: str) -> str:
    sources: dict[str, str] = {}

    def add_after_its_imports(name: str) -> None:
        if name not in sources:
            source = read(name)
            for imported in _IMPORT.findall(source):
                add_after_its_imports(imported)
            sources[name] = source

    add_after_its_imports(entry)
    return f"const SOURCES = {json.dumps(list(sources.items()))};\n{read('loader.js')}"


def styles(*names: str) -> str:
    return "\n".join(map(read, ("view.css", *names)))


def read(name: str) -> str:
    return (_FRONTEND / name).read_text(encoding="utf-8")
