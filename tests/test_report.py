import csv
import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from harness_models.forgecnn import ForgeCNNGap
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import QUICK, cli, mlp, run_onnx, snapshot

import harness
from harness import InputError
from harness.records.explanation import Explanation
from harness.records.joint import Joint
from harness.records.manifest import Manifest
from harness.records.results import Results
from harness.records.training import Training
from harness.records.tuning import Tuning
from harness.records.variants import Parity
from harness.reporting import numbers
from harness.reporting.loading import Shipped, loading_blocks
from harness.reporting.markup import Table, to_markdown
from harness.runtimes.torch.loading.weights import load_weights

STORED = Path(__file__).parent / "formats" / "1"


def test_the_report_opens_with_the_verdict_and_ends_with_lines_that_run(digits_run, monkeypatch):
    folder, results = digits_run
    text, first = results.report.read_text(), results.recommendations[0]
    _, sentence, table, task, plot, *_ = text.split("\n\n")
    opening = (
        "The machine was too busy" if results.too_busy else f"At batch 1 on 1 thread, ship {first.file}:"
    )
    assert sentence.startswith(f"**{opening}")
    assert all(heading in table for heading in ("over torch-eager", "over ONNX FP32", "effect on accuracy"))
    assert task.startswith("The task is classify, from the model's configuration. The reference's accuracy")
    assert plot.endswith("(speedup.png)")
    timed = results.timing(results.explanation.variant, results.explanation.batch, 1)
    assert results.explanation.variant_us == timed.median_us
    assert re.findall("^## (.*)", text, re.MULTILINE) == [
        "Findings",
        "Latency",
        "Throughput",
        "Parity and accuracy",
        "Files, start-up and memory",
        "Why",
        "Layers",
        "Machine",
        "Repeat this run",
        "Load the recommended file",
    ]
    assert all((results.report.parent / file).stat().st_size for file in re.findall(r"!\[.*\]\((.*)\)", text))
    monkeypatch.chdir(folder)
    exec(text.rpartition("```python")[2].removesuffix("```\n"), names := {})
    assert names["outputs"][0].shape[-1] == 10


def test_report_writes_the_same_again_from_results_alone(digits_run):
    written = digits_run[1].report.parent
    shutil.copy(written / "results.json", "copy.json")
    again = snapshot(harness.report("copy.json").report.parent)
    assert again == {name: content for name, content in snapshot(written).items() if name in again}
    assert {"report.md", "timings.csv", "speedup.png"} <= again.keys()


def test_report_never_overwrites_another_runs_results():
    stored = (STORED / "results.json").read_text()
    Path("a.json").write_text(stored)
    Path("b.json").write_text(stored.replace('"created":"', '"created":"another '))
    first, second = (harness.report(name).report for name in ("a.json", "b.json"))
    assert first != second
    assert "another" not in first.with_name("results.json").read_text()


def test_int8_that_is_slower_than_fp32_is_said_to_be():
    results = json.loads((STORED / "results.json").read_text())
    for timing in results["timings"]:
        timing["versus_fp32"] = [0.4, 0.5, 0.6] if timing["variant"] == "ort-int8-qdq" else [0.9, 1, 1.1]
    Path("r.json").write_text(json.dumps(results))
    assert re.findall(
        r"- (\S+) is slower than FP32.* (2.00)×", harness.report("r.json").report.read_text()
    ) == [("ort-int8-qdq", "2.00")]


@given(st.text(st.sampled_from("ab |<>$=*_`[]()\\&#~!-+1."), min_size=1).map(lambda text: f"x{text}x"))
def test_any_name_stays_text_in_a_markdown_table(name):
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(to_markdown([Table([{"a": name, "b": 1}])]))
    )
    cell = [token for token in tokens if token.type == "inline"][2]
    assert [(child.type, child.content) for child in cell.children] == [("text", name)]


def test_a_files_name_stays_text_in_the_csv_the_plots_and_the_command():
    name = "=SUM(1)|<b>$\\x$ [red]"
    files = [str(mlp().save(f"{stem}.onnx")) for stem in ("plain", name)]
    results = harness.compare(*files, batch=1, **QUICK)
    with (results.report.parent / "timings.csv").open() as table:
        assert [row["variant"] for row in csv.DictReader(table)] == ["plain", f"'{name}"]
    assert shlex.split(results.command)[4:6] == files
    assert name in cli("report", results.report.parent / "results.json").stdout


@pytest.mark.parametrize(
    ("value", "text"),
    [(7.5432, "7.54 µs"), (45.06, "45.1 µs"), (999.7, "1.00 ms"), (123_456, "123 ms"), (2e9, "2,000 s")],
)
def test_figures_have_three_digits(value, text):
    assert numbers.duration(value) == text


def test_figures_lose_the_digits_that_are_noise():
    assert numbers.duration(996, 2) == "1.0 ms"
    assert (
        numbers.speedup(SimpleNamespace(speedup=6.234, speedup_low=6.2, speedup_high=6.3, disturbed=False))
        == "6.23× (6.20–6.30)"
    )
    assert (
        numbers.speedup(SimpleNamespace(speedup=6.234, speedup_low=5.1, speedup_high=7.4, disturbed=False))
        == "6.2× (5.1–7.4)"
    )
    change = {"accuracy_change": -0.00333, "accuracy_change_low": -0.0123, "accuracy_change_high": 0.0056}
    assert (
        numbers.accuracy_change(Parity(passed=True, samples={1: 300}, **change))
        == "−0.3 points (−1.2 to +0.6)"
    )


@pytest.mark.parametrize("variant", ["torch-eager", "torch-channels-last", "torchscript", "torch-int8"])
def test_the_lines_that_load_a_pytorch_variant_run_as_printed(digits_run, variant, monkeypatch):
    folder, results = digits_run
    monkeypatch.chdir(folder)
    files = [Shipped(variant, results.variant(variant).file, 2, torch.get_num_threads())]
    *_, code = loading_blocks(files, results.export_folder, results.signature, results.module)
    exec(code.text, names := {})
    expected = run_onnx("exports/forgecnn/model.fp32.onnx", names["inputs"])[0]
    np.testing.assert_allclose(names["outputs"], expected, atol=0.3 if "int8" in variant else 1e-4)


def test_a_busy_machine_is_the_first_thing_that_the_report_and_the_terminal_say():
    results = json.loads((STORED / "results.json").read_text())
    results["timings"][-1]["disturbed"] = True
    Path("r.json").write_text(json.dumps(results))
    assert cli("report", "r.json").stdout.startswith("The machine was too busy to time batch")
    (report,) = Path().rglob("report.md")
    _, sentence, table, *_ = report.read_text().split("\n\n")
    assert (sentence.startswith("**The machine was too busy"), "machine too busy" in table) == (True, True)


def test_several_results_give_one_joint_report():
    other = json.loads((STORED / "results.json").read_text())
    other["machine"] |= {"cpu": "Another CPU", "price_per_hour": 3.6}
    Path("other.json").write_text(json.dumps(other))
    joint = harness.report(STORED / "results.json", "other.json")
    first, last = joint.best[0], joint.best[-1]
    assert (first.cost_per_million, last.cost_per_million) == (
        None,
        pytest.approx(last.median_us / last.batch / 1000),
    )
    assert "Another CPU" in joint.report.read_text()


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return (
        all(holds(*pair) for pair in zip(whole, part, strict=True))
        if isinstance(part, list)
        else whole == part
    )


@pytest.mark.parametrize("record", [Results, Manifest, Training, Tuning, Explanation, Joint])
def test_stored_records_open_whole_and_a_newer_format_is_refused(record):
    stored = json.loads((STORED / record.file_name).read_text())
    assert holds(json.loads(record.read(STORED / record.file_name).model_dump_json()), stored)
    Path("newer.json").write_text(json.dumps(stored | {"format": 2}))
    with pytest.raises(InputError, match="has format 2, and this harness reads up to 1"):
        record.read(Path("newer.json"))


def test_a_stored_checkpoint_opens():
    model = ForgeCNNGap()
    load_weights(model, STORED / "checkpoint.pt")
    assert torch.allclose(model.standardize.mean, torch.tensor(4.9), atol=0.1)


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 1, "mo', "not valid JSON"), ("[1]", "not a results.json")]
)
def test_damaged_results_are_named(text, cause):
    Path("r.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        harness.report("r.json")
