"""`workbench plan`."""

import pytest

import workbench as wb
from workbench.cli import main

MLP = """
@R.function
def main(
    x: R.Tensor(("n", 64), "float32"), up: R.Tensor((64, 256), "float32"),
    down: R.Tensor((256, 64), "float32"),
):
    return R.matmul(R.nn.relu(R.matmul(x, up)), down)
"""
MESH = wb.DeviceMesh((2, 2), range(4))


@pytest.fixture
def run(tmp_path, capsys):
    (tmp_path / "mlp.py").write_text(MLP)

    def command(options):
        try:
            status = main(["plan", str(tmp_path / "mlp.py"), *options.split()])
        except SystemExit as usage:
            status = usage.code
        return status, *capsys.readouterr()

    return command


def test_it_prints_the_plan_of_the_annotations(run):
    annotated = wb.transform.AnnotateSharding(MESH, {"u?": "R, S[1]", "x": "S[0], R"})(wb.parse(MLP))
    hardware = wb.Hardware.named("h100").replace(memory=1.5 * 2**30)
    plan = wb.plan(annotated, hardware, sizes={"n": 64}, donate=["x"])
    options = "--size n=64 --hardware h100 --memory 1.5GiB --donate x --mesh 2x2 --annotate u?=R,S[1] "
    status, out, _ = run(options := options + "--annotate x=S[0],R")
    assert status == 0 and out.startswith(f"{plan}\n") and "down       2 x 2  R, S[0]    32 KiB" in out
    assert run(f"{options} --export torch --axis-names dp,tp") == (0, f"{plan.to_torch(['dp', 'tp'])}\n", out)


def test_it_searches_within_the_memory(run):
    found = wb.plan(wb.auto_shard(wb.parse(MLP), 2, 90_000, sizes={"n": 8}), sizes={"n": 8})
    assert run("--size n=8 --devices 2 --memory 90kB --export jax")[:2] == (0, f"{found.to_jax()}\n")
    status, out, err = run("--size n=8 --mesh 2 --search --memory 1KiB")
    assert (status, out) == (1, "") and "no sharding of `main` fits in 1 KiB" in err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--mesh 2by4", "a mesh is written as 8 or 2x4"),
        ("--mesh 4", "--mesh needs --annotate or --search"),
        ("--annotate x=S[0]", "give --mesh"),
        ("--mesh 4 --annotate S[0]", "an annotation is written as"),
        ("--memory lots", "memory is written as"),
        ("--hardware h9000", "no hardware named 'h9000'"),
        ("--devices 4", "depends on `n`. Give --size n=..."),
        ("--export jax", "is not sharded"),
    ],
)
def test_bad_usage_is_named(run, options, complaint):
    status, out, err = run(options)
    assert (status, out) == (2, "") and complaint in err and "Traceback" not in err
