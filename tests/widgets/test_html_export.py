"""What a sanitised export keeps, and what it must not."""

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from nbconvert.filters import clean_html as strictly, markdown2html

import workbench as wb
from workbench.cli.lab import bundled_notebooks
from workbench.html_export import clean_html
from workbench_widgets import ModuleView

PICTURE = "data:image/png;base64,AAAA"


@pytest.mark.parametrize(
    "markup",
    [
        '<h1 id="a">1 &lt; 2<a href="#Step-1:-a">¶</a></h1><p><a href="https://example.org/?a=1&amp;b">b</a></p>',
        f'<details><summary style="color:rgba(1,2,3,0.5)">a</summary><img src="{PICTURE}"></details>',
    ],
)
def test_inert_markup_is_kept(markup):
    assert clean_html(markup) == markup


@pytest.mark.parametrize(
    "markup",
    [
        "<script>run()</script>",
        "<style>p { color: red }</style>",
        '<svg onload="run()"></svg>',
        '<a href="javascript:run()">a</a>',
        '<a href=" java&#9;script&colon;run()">a</a>',
        '<img src="picture.png">',
        '<p style="background:url(picture.png)">a</p>',
        '<p style="background:u\\72l(picture.png)">a</p>',
        "<p style=\"background:image-set('picture.png' 1x)\">a</p>",
        "</div><p>out of the output</p>",
        "<p>never closed",
    ],
)
def test_anything_else_gets_the_strict_sanitiser(markup):
    disguised = f'<div class="wb-static">{markup}</div>'
    assert clean_html(disguised) == strictly(disguised)


def test_other_attributes_and_comments_are_dropped():
    assert clean_html('<p onclick="run()" title=\'"><i>\'><!-- <b> --></p>') == (
        '<p title="&quot;&gt;&lt;i&gt;"></p>'
    )


def test_the_prose_of_every_notebook_is_kept():
    cells = [cell for path in bundled_notebooks() for cell in nbformat.read(path, as_version=4).cells]
    for html in (markdown2html(cell.source) for cell in cells if cell.cell_type == "markdown"):
        assert BeautifulSoup(clean_html(html), "html.parser").text == BeautifulSoup(html, "html.parser").text


def test_an_export_keeps_the_indents():
    module = wb.parse('@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return x')
    cell = nbformat.v4.new_code_cell()
    cell.outputs = [nbformat.v4.new_output("display_data", {"text/html": ModuleView(module).static_html()})]
    html, _ = HTMLExporter(template_name="basic").from_notebook_node(nbformat.v4.new_notebook(cells=[cell]))
    lines = [line.text for line in BeautifulSoup(html, "html.parser").select(".wb-static pre")]
    assert "    return x" in lines
