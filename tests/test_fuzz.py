"""Damaged text, metadata and files: only our error comes out, and nothing hangs or runs as Python.

The corpus's text is damaged by bytes, tokens, lines and syntax nodes. Saved modules and traces are damaged
with their checksums both wrong and repaired. An audit hook checks that nothing is executed or opened.
"""

import ast
import hashlib
import os
import random
import signal
import struct
import sys
import warnings
from contextlib import contextmanager
from functools import cache

import pytest
from corpus_cases import ALL, DIALECTS, Case
from mutations import TEXT_MUTATIONS, damaged_bytes, damaged_json

import workbench as wb

SEEDS = range(16 if os.environ.get("WORKBENCH_SWEEP") == "full" else 2)
TEXTS = [text for case in ALL for dialect in DIALECTS if len(text := case.text(dialect)) < 9000]
CPU_SECONDS = 30  # a case takes milliseconds, so only a hang gets here, however busy the machine is
DANGEROUS = ("exec", "open", "os.", "subprocess.", "socket.", "ctypes.", "pickle.", "marshal.", "shutil.")
watching = []


def audit(event, args):
    if watching and event.startswith(DANGEROUS):
        watching[-1].append((event, str(args[0]) if args else ""))


sys.addaudithook(audit)


@pytest.fixture(scope="module", autouse=True)
def everything_imported():
    """An import runs Python too, so none may be left for when the watch is on."""
    for name in wb.__all__:
        getattr(wb, name)
    assert wb.TensorStructInfo((), "bfloat16").script()


class Hang(BaseException):
    pass


@contextmanager
def watched():
    """Gives the list of dangerous things that Python is asked to do inside."""

    def give_up(*_):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    watching.append([])
    try:
        yield watching[-1]
    finally:
        watching.pop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def is_accepted(read, given):
    """Whether `given` can be read, printed, and found to be well formed or not."""
    accepted = True
    with watched() as events, warnings.catch_warnings(action="ignore"):
        try:
            found = read(given)
            for module in getattr(found, "modules", [found]):
                assert module.script()
                wb.well_formed(module)
        except wb.WorkbenchError as error:
            assert str(error)
            accepted = False
        except BaseException as error:
            error.add_note(f"while reading {given!a}")
            raise
    # An error may quote the caller's line. For a syntax error, Python tries a file called "<unknown>".
    assert set(events) <= {("open", name) for name in (str(given), __file__, "<unknown>")}
    return accepted


def assert_mixed(outcomes):
    """Damage that is always refused, or never, reaches little."""
    assert any(outcomes)
    assert not all(outcomes)


def test_the_watch_sees_python_run(tmp_path):
    with watched() as events:
        eval("1")
        (tmp_path / "made").write_text("")
    assert [event for event, _ in events] == ["exec", "open"]


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_text(seed):
    rng = random.Random(seed)
    texts = (rng.choice(TEXT_MUTATIONS)(rng.choice(TEXTS), rng) for _ in range(200))
    assert_mixed([is_accepted(wb.parse, text) for text in texts])


def split_at_metadata(text):
    """The metadata's JSON, and the code after it."""
    start, end = text.index("load_json(") + len("load_json("), text.index('""")') + 3
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text[start:end]), text[end + 1 :]


SHARDED_CONSTANT = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [0, 1])]})
    @R.function
    def main():
        return R.dist.const([1, 2], R.DTensor((2,), "int32", "mesh[0]", "S[0]"))
"""


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_metadata(seed):
    rng, outcomes = random.Random(seed), []
    texts = [*map(Case("graph/embedded_constants").text, DIALECTS), wb.parse(SHARDED_CONSTANT).script()]
    for metadata, code in rng.choices(list(map(split_at_metadata, texts)), k=150):
        text = f"metadata = tvm.ir.load_json({damaged_json(metadata, rng)!r})\n{code}"
        outcomes.append(is_accepted(wb.parse, text))
    assert_mixed(outcomes)


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_text_files(seed, tmp_path):
    rng, path, outcomes = random.Random(seed), tmp_path / "module.py", []
    for text in rng.choices(TEXTS, k=60):
        path.write_bytes(damaged_bytes(text.encode(), rng))
        outcomes.append(is_accepted(wb.load, path))
    assert_mixed(outcomes)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """From a text to the bytes of its saved module, or of a trace of it."""
    path = tmp_path_factory.mktemp("saved") / "saved.rwb"

    @cache
    def save(text, as_trace):
        module = wb.parse(text)
        wb.save(wb.trace([wb.transform.CanonicalizeBindings()], module) if as_trace else module, path)
        return path.read_bytes()

    return save


def with_damaged_index(data, rng):
    """A file whose lengths and checksums are right, written as docs/files.md describes."""
    header = struct.Struct("<8sQQQ32s")
    magic, version, _, length, _ = header.unpack_from(data)
    end = header.size + length
    index, arrays = damaged_json(data[header.size : end], rng).encode(), data[end + -end % 64 :]
    body = index + bytes(-(header.size + len(index)) % 64) + arrays if arrays else index
    checksum = hashlib.sha256(index).digest()
    return header.pack(magic, version, header.size + len(body), len(index), checksum) + body


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_saved_files(seed, saved, tmp_path):
    rng, path, outcomes = random.Random(seed), tmp_path / "damaged.rwb", []
    for text in rng.choices(TEXTS, k=8):
        data = saved(text, as_trace=rng.random() < 0.3)
        path.write_bytes(damaged := damaged_bytes(data, rng))
        assert is_accepted(wb.load, path) == (damaged == data)
        for _ in range(12):
            path.write_bytes(with_damaged_index(data, rng))
            outcomes.append(is_accepted(wb.load, path))
    assert_mixed(outcomes)
