"""Random loop nests as text. They are full of near misses: overlapping stores, stray indices, late resets."""

import random

SHAPES = {"A": (6, 5), "B": (12,), "K": (6,), "X": (6, 5), "Y": (12,), "Z": (3, 4, 2), "S": ()}
OUTPUTS = "XYZS"


class Nests:
    """The data are integers, so every order of a sum gives exactly the same result."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.count = [], 0

    def kernel(self):
        params = ", ".join(f'{name}: T.Buffer({shape}, "int32")' for name, shape in SHAPES.items())
        self.lines = ["@T.prim_func", f"def main({params}):"]
        for _ in range(self.random.randint(1, 2)):
            self.loop(1, {})
        return "\n".join(self.lines)

    def say(self, depth, text):
        self.lines.append("    " * depth + text)

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def chance(self, probability):
        return self.random.random() < probability

    def loop(self, depth, extents):
        var, extent = self.fresh("i"), self.random.choice([1, 2, 2, 3, 3, 4, 5, 6])
        bounds = str(extent)
        if self.chance(0.25):
            outer = self.random.choice([*extents, "1"])
            bounds = self.random.choice(
                [
                    f"1, {extent}",
                    f"0, {extent}, 2",
                    f"{outer}, {extent}",
                    f"T.min({self.load('K', extents)}, {extent})",
                ]
            )
        self.say(depth, f"for {var} in range({bounds}):")
        self.body(depth + 1, {**extents, var: extent})

    def body(self, depth, extents):
        for _ in range(self.random.choice([1, 1, 1, 2])):
            kinds = {self.store: 3, self.accumulate: 2, self.block: 3}
            if depth < 4:
                kinds |= {
                    self.loop: 7,
                    self.branch: 1.5,
                    self.variable: 0.7,
                    self.countdown: 0.3,
                    self.swap: 0.5,
                }
            self.random.choices(list(kinds), list(kinds.values()))[0](depth, extents)

    def store(self, depth, extents):
        self.say(depth, f"{self.target(extents)} = {self.value(extents)}")

    def accumulate(self, depth, extents, target=None):
        target, term = target or self.target(extents), self.value(extents, 1)
        forms = [
            "{0} + {1}",
            "{0} + {1} * {2}",
            "{0} + {1} * {2}",
            "{1} + {0} + {2}",
            "{0} - {1}",
            "{0} * {1}",
        ]
        form = self.random.choice([*forms, "T.max({0}, {1})", "T.min({1}, {0})", "{1} - {0}"])
        self.say(depth, f"{target} = {form.format(target, term, self.value(extents, 1))}")

    def block(self, depth, extents):
        kinds = "".join(self.random.choice("SR") for _ in extents)
        axes = {self.fresh("v"): extent for extent in extents.values()}
        self.say(depth, f'with T.sblock("{self.fresh("b")}"):')
        for (axis, extent), kind, loop in zip(axes.items(), kinds, extents, strict=True):
            self.say(depth + 1, f"{axis} = T.axis.{kind}({extent}, {loop})")
        if self.chance(0.25):
            self.say(depth + 1, f"T.where({self.condition(extents)})")
        spatial = {
            axis: extent for (axis, extent), kind in zip(axes.items(), kinds, strict=True) if kind == "S"
        }
        target = self.target(spatial if self.chance(0.85) else axes)
        self.say(depth + 1, "with T.init():")
        self.say(depth + 2, f"{target} = {self.value(axes, 0)}")
        self.accumulate(depth + 1, axes, target)

    def branch(self, depth, extents):
        self.say(depth, f"if {self.condition(extents)}:")
        self.body(depth + 1, extents)
        if self.chance(0.4):
            self.say(depth, "else:")
            self.body(depth + 1, extents)

    def variable(self, depth, extents):
        total, var = self.fresh("total"), self.fresh("i")
        self.say(depth, f"{total} = {self.value(extents, 1)}")
        self.say(depth, f"for {var} in range(3):")
        self.accumulate(depth + 1, {**extents, var: 3}, total)
        self.say(depth, f"{self.target(extents)} = {total}")

    def countdown(self, depth, extents):
        left = self.fresh("left")
        self.say(depth, f"{left} = {self.value(extents, 1)} % 4")
        self.say(depth, f"while {left} > 0:")
        self.say(depth + 1, f"{left} -= 1")
        self.body(depth + 1, extents)

    def swap(self, depth, extents):
        first, second = self.target(extents), self.target(extents)
        self.say(depth, f"{first}, {second} = {second}, {first} + 1")

    def target(self, extents):
        return self.load(self.random.choice("XXXYYZZS"), extents)

    def load(self, name, extents):
        shape = SHAPES[name]
        if len(shape) > 1 and extents and self.chance(0.15):
            flat = self.index(extents, 24)
            return (
                f"{name}[{flat} // 5, {flat} % 5]"
                if len(shape) == 2
                else f"Z[{flat} // 8, {flat} // 2 % 4, {flat} % 2]"
            )
        return f"{name}[{', '.join(self.index(extents, size) for size in shape) or '()'}]"

    def index(self, extents, size):
        if not extents or self.chance(0.1):
            return str(self.random.randrange(size))
        (a, m), (b, n) = (self.random.choice(list(extents.items())) for _ in range(2))
        scale = self.random.choice([n, n, n + 1, max(n - 1, 1)])
        forms = [
            *[(a, m)] * 6,
            *[(f"({a} * {scale} + {b})", (m - 1) * scale + n)] * 3,
            (f"({a} + 1)", m + 1),
            (f"({a} + {b})", m + n - 1),
            (f"({a} * 2)", 2 * m - 1),
            (f"({m - 1} - {a})", m),
            (f"({a} // 2)", m),
            (f"(({a} * {n} + {b}) // {scale})", m * n),
            (f"T.max({a} - 1, 0)", m),
            (f"K[{a}]", 6),
            (f"(Y[{a}] % {size})", size),
        ]
        text, needs = self.random.choice(forms)
        return text if needs <= size or self.chance(0.02) else f"({text} % {size})"

    def condition(self, extents):
        kind = self.random.randrange(5)
        if kind == 0:
            return (
                f"({self.condition(extents)} {self.random.choice(['and', 'or'])} {self.condition(extents)})"
            )
        left = self.value(extents, 0) if kind == 1 else self.index(extents, 12)
        return f"{left} {self.random.choice(['<', '>', '==', '!=', '<=', '>='])} {self.random.randrange(3)}"

    def value(self, extents, depth=2):
        if depth == 0 or self.chance(0.4):
            if extents and self.chance(0.15):
                return self.random.choice(list(extents))
            return self.load(self.random.choice("AB" if self.chance(0.85) else OUTPUTS), extents)
        left, right = self.value(extents, depth - 1), self.value(extents, depth - 1)
        if extents and self.chance(0.15):
            var = self.random.choice(list(extents))
            return f"T.if_then_else({var} >= 1, B[{var} - 1], {left})"
        if self.chance(0.15):
            return f"T.Select({self.condition(extents)}, {left}, {right})"
        return f"({left} {self.random.choice(['+', '-', '*', '//', '%', '^'])} {right})"
