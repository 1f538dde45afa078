"""An IPython shell in this process, sent what JupyterLab and the extension would send."""

import itertools
import re
import sys
import warnings
from contextlib import contextmanager
from dataclasses import dataclass

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config


@dataclass
class Cell:
    id: str
    source: str
    type: str = "code"


@contextmanager
def new_shell(folder):
    main = sys.modules["__main__"]  # the shell replaces it
    config = Config({"HistoryManager": {"enabled": False}})
    try:
        yield InteractiveShell.instance(ipython_dir=str(folder), config=config)
    finally:
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main


class Page:
    """Without `sends_page`, it is a front end that names only the cell that runs, as VS Code does."""

    def __init__(self, shell, sources, *, sends_page=True):
        self.shell, self._sends_page, self._ids = shell, sends_page, map(str, itertools.count())
        self.cells = [Cell(next(self._ids), source) for source in sources]
        self._request = {}
        shell.get_parent = lambda: self._request

    def _send(self):
        cells = [vars(cell) | {"hash": str(hash(cell.source))} for cell in self.cells]
        page = {"relax-workbench": {"path": "page.ipynb", "cells": cells}}
        self._request = {"metadata": page if self._sends_page else {"trusted": True}}

    def run(self, at, source=None, *, may_raise=False):
        """What the cell printed or warned of."""
        cell = self.cells[at]
        cell.source = cell.source if source is None else source
        self._send()
        with capture_output() as output, warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            code = cell.source if cell.type == "code" else ""
            result = self.shell.run_cell(code, store_history=True, cell_id=cell.id)
        printed = re.sub(r"\x1b\[[\d;]*m", "", output.stdout + output.stderr)
        assert "Error in callback" not in printed, printed
        assert result.success or may_raise, printed
        return printed + "".join(f"{each.category.__name__}: {each.message}\n" for each in seen)

    def run_from(self, at=0):
        return "".join(self.run(index) for index in range(at, len(self.cells)))

    def run_ids(self, ids):
        for each in ids:
            self.run([cell.id for cell in self.cells].index(each))

    def evaluate(self, expression):
        """As a silent request does, which runs no cell."""
        self._send()
        return eval(expression, self.shell.user_ns)

    def stale(self):
        """The indices of the stale cells."""
        ids = [cell.id for cell in self.cells]
        return [ids.index(cell.key) for cell in self.evaluate("ws.stale")]

    def code(self):
        return [cell.source if cell.type == "code" else "" for cell in self.cells]

    def insert(self, at, source):
        self.cells.insert(at, Cell(next(self._ids), source))

    def write(self, at, source):
        self.cells[at].source, self.cells[at].type = source, "code"

    def move_down(self, at):
        self.cells.insert(at + 1, self.cells.pop(at))

    def merge_with_next(self, at):
        self.cells[at : at + 2] = [Cell(next(self._ids), "\n".join(filter(None, self.code()[at : at + 2])))]

    def split(self, at, offset):
        source = self.cells.pop(at).source
        self.insert(at, source[offset:])
        self.insert(at, source[:offset].rstrip())

    def delete(self, at):
        self._deleted = at, self.cells.pop(at)
        self._send()
        self.shell.run_cell("", silent=True)

    def undo_delete(self):
        self.cells.insert(*self._deleted)

    def change_type(self, at, kind):
        self.cells[at].type = kind
