import shutil

import pytest
from hypothesis import settings

import harness

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """The main job, run once from an empty folder."""
    folder = tmp_path_factory.mktemp("digits")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        results = harness.compare(epochs=12, seconds=1, threads=1)
    return folder, results


@pytest.fixture
def digits_copy(digits_run, tmp_path):
    shutil.copytree(digits_run[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "exports" / "forgecnn"
