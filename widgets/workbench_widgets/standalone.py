"""A view as one HTML file that needs no kernel and no network."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any

from workbench_widgets import assets
from workbench_widgets.markup import Html, tag

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; style-src 'unsafe-inline'; img-src data: blob:"
)


def page(title: str, script: str, styles: str, traits: Mapping[str, Any], static_form: Html) -> str:
    # Listings repeat themselves, and shrink many times over. Nor can base64 close a script element.
    view = json.dumps({"script": script, "traits": traits}).encode()
    packed = base64.b64encode(gzip.compress(view, mtime=0)).decode()
    head = tag(
        "head",
        Html(f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        tag("title", title),
        tag("style", Html(f"{assets.read('standalone.css')}\n{styles}")),
    )
    code = tag("script", Html(f"const PACKED = '{packed}';\n{assets.read('standalone.js')}"), type="module")
    body = tag("body", tag("noscript", static_form), tag("main"), code)
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}"
