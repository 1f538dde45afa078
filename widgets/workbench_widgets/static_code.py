"""Lines of code in a static form."""

from workbench_widgets.code import CodeLine, Kind, Token
from workbench_widgets.markup import MONOSPACE, MUTED, Html, counted, div, joined, span, tag

MAX_LINES = 200

_PLAIN_PRE = (
    f"{MONOSPACE};line-height:1.5;margin:0;background-color:transparent;"
    "white-space:pre-wrap;word-break:normal;word-wrap:break-word"
)

# Mid tones, because a static form cannot know whether its page is light or dark.
_STYLES: dict[Kind, str] = {
    "keyword": "color:#a45bd0",
    "string": "color:#c2662d",
    "number": "color:#2f9461",
    "call": "color:#3b7fdb",
    "type": "color:#1a929c",
    "argument": MUTED,
}


def static_line(
    line: CodeLine, *, annotated: bool, indent: int = 4, change_style: str = "", remark: str = ""
) -> Html:
    """A line that wraps with a hanging indent. Outside a `<pre>`, nbconvert drops spaces before a tag."""
    tokens = (_token(token, change_style) for token in line.tokens(annotated=annotated))
    hang = (line.depth + 1) * indent * 0.6  # a monospace character is about 0.6 em wide
    style = f"{_PLAIN_PRE};padding:0 0 0 {hang:.1f}em;text-indent:-{hang:.1f}em"
    return tag("pre", " " * indent * line.depth if line.head else " ", *tokens, remark, style=style)


def _token(token: Token, change_style: str) -> Html:
    style = change_style if token.changed else _STYLES.get(token.kind)
    return span(token.text, style=style) if style else joined(token.text)


def overflow_note(total: int) -> Html:
    if total <= MAX_LINES:
        return Html()
    return _note(f"… and {counted(total - MAX_LINES, 'more line')}. Run the cell to see them.")


def excerpt_note(what_it_is: str) -> Html:
    return _note(f"{what_it_is} Run the cell to see the rest.")


def _note(text: str) -> Html:
    return div(text, style=f"padding:4px 10px;{MUTED}")
