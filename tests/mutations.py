"""Seeded damage to text, JSON and files, from single bytes up to whole nodes."""

import ast
import copy
import json
import re
import warnings

AWKWARD = [
    *(
        "0",
        "-1",
        "1",
        "2",
        "7",
        "-7",
        "10**9",
        "2**63",
        "-2**63",
        "10**30",
        "1e400",
        "0.5",
        "1j",
        "...",
        "b'x'",
    ),
    *(
        "None",
        "True",
        "''",
        "'n'",
        "'n // 0'",
        "'\\0'",
        "'\\ud800'",
        "'bool'",
        "'handle'",
        "'S[9]'",
        "'mesh[9]'",
    ),
    *("()", "[]", "{}", "(None,)", "[[]]", "[10**9]", "{'a': R}", "lambda: 0", "lambda i: i", "float"),
    *("R", "T", "I", "R.nn", "R.add", "R.Tensor", "R.Object", "R.tuple()", "R.shape([2])", "R.const(1)"),
    *("R.prim_value(1)", "R.str('a')", "R.dataflow()", "T.int64()", "T.float32(1)", "T.handle", "T.grid(2)"),
    *("I.Range(0, 10**12)", "R.device_mesh((2,), [0, 1])", "I.vdevice('llvm')", "R.ExternFunc('f')"),
    *("__import__('os').getpid()", "open('/no/such/file')", "().__class__", "eval('1')"),
]
AWKWARD_JSON = [
    None,
    True,
    -1,
    0,
    1,
    2,
    10**9,
    10**30,
    0.5,
    float("inf"),
    "",
    "n",
    "\ud800",
    [],
    [[]],
    [-1],
    {},
]
_TOKEN = re.compile(r"\w+|\s+|.")


def damaged_bytes(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 1, 1, 4, 64, len(data)])
    filling = rng.choice([b"", rng.randbytes(1), b"\xff" * 4, b"\0" * 4, data[start:end] * 2])
    return data[:start] + filling + data[end:]


def damaged_characters(text, rng):
    return damaged_bytes(text.encode(), rng).decode(errors="surrogateescape")


def damaged_tokens(text, rng):
    tokens = _TOKEN.findall(text)
    tokens[rng.randrange(len(tokens))] = rng.choice([rng.choice(tokens), rng.choice(AWKWARD), ""])
    return "".join(tokens)


def damaged_lines(text, rng):
    """One line is lost, repeated elsewhere or moved."""
    lines = text.split("\n")
    chosen = rng.randrange(len(lines))
    line = lines.pop(chosen) if rng.random() < 0.7 else lines[chosen]
    if rng.random() < 0.7:
        lines.insert(rng.randrange(len(lines)), line)
    return "\n".join(lines)


def damaged_syntax_tree(text, rng):
    """The text stays valid Python, so the damage gets past Python's own parser."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(re.sub(r"(def \w+)\[.*?\]", r"\1", text))
    places = [place for node in ast.walk(tree) for place in _places(vars(node), ast.AST)]
    kind = rng.choice([ast.expr] * 6 + [ast.Attribute, ast.Name, ast.stmt])
    places = [(holder, key) for holder, key in places if isinstance(holder[key], kind)]
    holder, key = rng.choice(places)
    if kind is ast.expr and rng.random() < 0.7:
        holder[key] = ast.parse(rng.choice(AWKWARD), mode="eval").body
    elif isinstance(holder, list) and rng.random() < 0.2:
        del holder[key]
    else:
        donor, donor_key = rng.choice(places)
        holder[key] = copy.deepcopy(donor[donor_key])
    return ast.unparse(tree)


TEXT_MUTATIONS = [damaged_characters, damaged_tokens, damaged_lines, *[damaged_syntax_tree] * 5]


def damaged_json(text, rng):
    """One node is lost, or replaced by an awkward value or by another node."""
    document = json.loads(text)
    places, pending = [], [document]
    while pending:
        found = list(_places(pending.pop()))
        places += found
        pending += [holder[key] for holder, key in found if isinstance(holder[key], list | dict)]
    (holder, key), (donor, donor_key) = rng.choice(places), rng.choice(places)
    choice = rng.random()
    if choice < 0.15:
        del holder[key]
    elif choice < 0.3 and isinstance(holder[key], str) and holder[key]:
        holder[key] = damaged_characters(holder[key], rng)
    elif choice < 0.5 and type(holder[key]) is int:
        holder[key] += rng.choice([-3, -2, -1, 1, 2, 3])
    else:
        holder[key] = copy.deepcopy(donor[donor_key] if choice < 0.65 else rng.choice(AWKWARD_JSON))
    return json.dumps(document)


def _places(holder, within=None):
    """Each (container, key) directly inside `holder`. With `within`, lists of that type count as direct."""
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        if within and isinstance(holder[key], list):
            yield from _places(holder[key])
        else:
            yield holder, key
