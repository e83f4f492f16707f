import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, mlp, snapshot

import harness
from harness import InputError
from harness.commands.cli.app import COMMANDS
from harness.commands.keywords import COMMAND_OPTIONS
from harness.core.options import Options

HEAVY = {"torch", "onnx", "onnxruntime", "numpy", "pandas", "matplotlib", "sklearn", "scipy"}


def imported_by(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=False
    )
    return done.returncode, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_the_public_api():
    commands = ["compare", "explain", "export", "inspect", "predict", "report", "sweep", "train", "tune"]
    assert dir(harness) == ["HarnessError", "InputError", *commands]
    assert sorted(COMMANDS) == sorted(COMMAND_OPTIONS) == commands
    assert [getattr(harness, name).__name__ for name in commands] == commands


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-c", "import harness"], 0),
        (["-m", "harness", "compare", "--help"], 0),
        (["-m", "harness", "tune", "--batch", "0"], 2),
    ],
)
def test_help_and_usage_errors_load_no_ml_library(arguments, status):
    returned, modules = imported_by(*arguments)
    assert (returned, modules & HEAVY) == (status, set())


def test_report_and_ready_files_never_import_pytorch(tmp_path, monkeypatch):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/torch.py").write_text("raise SystemExit('PyTorch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "blocked"))
    files = [mlp().save(f"{name}.onnx") for name in "ab"]
    assert cli("compare", *files, "--seconds", 0.1, "--batch", 1).returncode == 0
    assert cli("report", "reports/a-vs-b/results.json").returncode == 0


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (None, {"batch": "1,x"}, "--batch '1,x': input should be a valid integer"),
        (None, {"batch": 10**9}, "--batch .* less than or equal to 65536"),
        (None, {"threads": 4096}, "--threads 4096 is more than"),
        (None, {"seconds": "nan"}, "--seconds"),
        (None, {"name": "../up"}, "--name .* plain folder name"),
        (None, {"mean": 0.5}, "--mean and --std go together"),
        (None, {"bach": 1}, "no option 'bach'; did you mean batch"),
        (None, {"weights": "gone.pt"}, "gone.pt does not exist"),
        ("forgecn", {}, "did you mean forgecnn"),
        ("gone.py:Net", {}, "gone.py does not exist"),
        (42, {}, "must be an nn.Module"),
    ],
)
def test_bad_options_are_named(model, options, message):
    with pytest.raises(InputError, match=message):
        harness.compare(model, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "bad.csv"], "bad.csv, row 1 has 3 values"),
        (["--weights", "bad.csv"], "bad.csv is cut off, damaged or not a checkpoint"),
        (["--variants", "ort-fp23"], "did you mean ort-fp32"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_earlier_output_whole(digits_copy, arguments, message):
    Path("bad.csv").write_text("1,2,3\n")
    before = snapshot(digits_copy), snapshot("reports/forgecnn")
    done = cli("compare", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert (snapshot(digits_copy), snapshot("reports/forgecnn")) == before


def test_json_is_alone_on_standard_output():
    found = json.loads(cli("inspect", mlp().save("net.onnx"), "--json").stdout)
    assert (found["parameters"], found["macs"], len(found["layers"])) == (676, 640, 3)


def test_every_option_belongs_to_a_command():
    assert {name for names in COMMAND_OPTIONS.values() for name in names} == set(Options.model_fields)


@pytest.mark.slow
def test_mypy_knows_the_keywords_and_the_result(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(Path(harness.__file__).parents[1]))
    lines = [
        "import harness",
        "harness.compare('a.onnx', batch=[1, 8], threads='1,2', seconds=3, data=None).timings",
        "harness.compare(bach=1)",
        "harness.export(seconds=3)",
        "harness.tune(min_sqnr='high')",
    ]
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--no-site-packages",
        "-c",
        "\n".join(lines),
    ]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert re.findall(r"<string>:(\d): error", said) == ["3", "4", "5"], said


def test_a_mirrors_endless_timeout_is_one_that_a_socket_can_wait_for():
    code = "import harness, os, selectors, socket\n"
    code += "selector, (one, other) = selectors.DefaultSelector(), socket.socketpair()\n"
    code += "selector.register(one, selectors.EVENT_WRITE)\n"
    code += "assert selector.select(int(os.environ['HF_HUB_ETAG_TIMEOUT']))"
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
    assert subprocess.run([sys.executable, "-c", code], env=environment, check=False).returncode == 0
