"""The whole search, on fake timings and accuracies and a fake clock. No process starts."""

import math
from pathlib import Path

import numpy as np
import pytest
from support import normal, read

from harness.core.errors import UnexpectedError, VariantError
from harness.core.options import Options
from harness.core.storage import value_hash
from harness.evaluate.parity.check import Checked
from harness.evaluate.processes import Loadable
from harness.evaluate.timing import stats
from harness.graph.passes.base import Move, Site
from harness.graph.quantization.quantizer import Recipe
from harness.inputs.data.splits import make_splits
from harness.inputs.stages import ModelData
from harness.optimize.explaining.profile import NodeCost, Profile
from harness.optimize.search.candidate import FP32, Candidate, LayerOutline, ReadyFile
from harness.optimize.search.confirmation import confirm
from harness.optimize.search.evaluator import Evaluator, RewriteFault
from harness.optimize.search.finish import choose_files
from harness.optimize.search.journal import Journal
from harness.optimize.search.pair_timer import PairTimer
from harness.optimize.search.stages import search
from harness.records.model import Signature, Tensor
from harness.records.variants import Cell, Check, Parity, VariantFile, VariantResult
from harness.runtimes.base import Target
from harness.runtimes.onnxruntime import ORT_FP32

CELL = Cell(1, 1)
LAYERS = [LayerOutline(name, False, 16, 16) for name in ("first", "second", "third")]
PLAIN_DB = 45


class World:
    """Stands for the builder. `seconds` and `sqnr_db` say how each candidate would turn out."""

    runtime, kept_float = ORT_FP32.runtime, ()

    def __init__(self, gains=None, int8_gain=2.0, sqnr_db=lambda _: PLAIN_DB, seed=0):
        self.gains, self.int8_gain, self.sqnr_db = gains or {}, int8_gain, sqnr_db
        self.scratch, self.random, self.now, self.rounds = Path.cwd(), np.random.default_rng(seed), 0.0, 0
        self.ready = {"ort-fp32": ReadyFile(VariantResult(name="ort-fp32", status="ok"), Path("fp32"))}
        self.candidates = {}

    def seconds(self, candidate):
        rewrites = [*candidate.graph_rewrites, *(move.rewrite for move in candidate.moves)]
        share = 1 - len(candidate.recipe.float_layers) / len(LAYERS) if candidate.recipe else 0
        return (1 - share + share / self.int8_gain) / math.prod(self.gains.get(name, 1) for name in rewrites)

    def matches(self, rewrites):
        return True

    def layers(self, rewrites):
        return LAYERS

    def sites(self, candidate, rewrite):
        return [
            Site([layer.name], [4]) for layer in LAYERS[:1] if rewrite in ("pad-channels", "widen-depthwise")
        ]

    def profile(self, candidate, feed, threads):
        return Profile(
            [NodeCost(layer.name, "Gemm", "", self.seconds(candidate), 16) for layer in LAYERS], 3, 0
        )

    def write(self, candidate, path):
        self.candidates[path] = candidate

    def file(self, candidate):
        self.write(candidate, path := Path(value_hash(repr(candidate))))
        return path


class FakeTimer(PairTimer):
    def __init__(self, world):
        super().__init__(ORT_FP32, 1, None, 0)
        self.world = world

    def time_round(self, files, cell, feed, seconds):
        world = self.world
        world.now, world.rounds = world.now + 0.1, world.rounds + 1
        times = {
            str(p): world.seconds(world.candidates[p]) * world.random.lognormal(0, 0.004)
            for p in files.values()
        }
        return [{name: stats.Slice(time, np.ones(1), 1) for name, time in times.items()}] * 10

    def outputs(self, path, feed):
        recipe = self.world.candidates[path].recipe
        return {"y": feed["x"] * (1 + 10 ** (-self.world.sqnr_db(recipe) / 20) if recipe else 1)}

    def attempt(self, side, path, feed):
        return self.outputs(path, feed)


def searched(world, seconds=1000):
    tensors = [[Tensor(name=name, dtype="float32", shape=["batch", 16])] for name in "xy"]
    signature = Signature(
        inputs=tensors[0], outputs=tensors[1], output_kinds={"y": "values"}, timed_shapes={"x": [16]}
    )
    data = ModelData(make_splits(read(normal(2000, 16)), None, 0), signature)
    journal = Journal(Path("journal"), "key", seconds, lambda: world.now)
    evaluator = Evaluator(data, data.splits.validation, 0, Options(), world, FakeTimer(world), journal)
    outcome = search(evaluator, [CELL], 5000)[CELL]
    journal.close()
    return confirm(evaluator, outcome, CELL, 1)


def chosen(world, vetoes=lambda _: False):
    candidates = {}

    def write(cell, state):
        candidates[cell] = state.best
        file = VariantFile(name="ort-tuned", file="tuned", recipe={"other_operators": []}, **cell._asdict())
        return Loadable(file, ORT_FP32, Target())

    def check(loadables):
        failures = ["it is far off"] if vetoes(candidates[CELL]) else []
        parity = Parity(passed=not failures, failures=failures)
        return {each.key: Checked(Check(status="ok").with_parity(parity)) for each in loadables}

    ((_, tuned),) = choose_files({CELL: searched(world)}, write, check)
    return candidates[CELL], tuned


def test_real_gains_are_kept_and_their_steps_multiply_to_the_speedup():
    best, tuned = chosen(
        World({"attention": 1.2, "pad-channels": 1.1, "nan-guard": 0.9, "widen-depthwise": 0.8})
    )
    assert (best.graph_rewrites, best.recipe) == (("attention",), Recipe())
    assert best.moves == (Move("pad-channels", "first", 4),)
    assert [step.gain for step in tuned.steps] == pytest.approx([1.2, 2, 1.1], rel=0.015)
    assert math.prod(step.gain for step in tuned.steps) == pytest.approx(tuned.speedup)


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_not_kept(seed):
    assert chosen(World(seed=seed))[0] == Candidate(recipe=Recipe())


def test_a_lossy_file_needs_a_sure_five_percent():
    best, tuned = chosen(World(int8_gain=1.03))
    assert (best, tuned.reason) == (FP32, "no lower-precision file that keeps parity is surely 5% faster")


@pytest.mark.parametrize(("level", "is_taken"), [(15.6, False), (16.6, True)])
def test_a_file_needs_a_margin_on_the_validation_rows(level, is_taken):
    best, tuned = chosen(World(sqnr_db=lambda _: level))
    assert (best.recipe is not None) == is_taken
    assert is_taken or tuned.reason.endswith("(passes, but with too little margin)")


def test_a_remedy_is_kept_only_where_it_wins_accuracy():
    best, tuned = chosen(World(sqnr_db=lambda recipe: 12 + 10 * recipe.error_feedback))
    assert best.recipe == Recipe(error_feedback=True)
    assert [step.gain_db for step in tuned.steps if step.gain_db] == pytest.approx([10], abs=0.01)


def test_only_the_delicate_layer_is_left_in_float():
    best, _ = chosen(World(sqnr_db=lambda recipe: 30 if "second" in recipe.float_layers else 5))
    assert best.recipe.float_layers == ("second",)


def test_a_veto_falls_back_to_the_fastest_exact_file_and_says_so():
    best, tuned = chosen(World({"attention": 1.2}), vetoes=lambda candidate: candidate.recipe)
    assert best == Candidate(graph_rewrites=("attention",))
    assert tuned.reason == "the test split vetoed the choice (it is far off)"
    with pytest.raises(VariantError, match="even the FP32 file misses parity"):
        chosen(World(), vetoes=lambda _: True)


def test_a_stopped_search_goes_on_without_measuring_twice():
    gains = {"attention": 1.2, "pad-channels": 1.1}
    best = searched(whole := World(gains)).outcome.lossy.best
    early = searched(stopped := World(gains), seconds=1.5).outcome.lossy
    assert stopped.rounds < whole.rounds
    assert early is None or early.best != best
    assert searched(resumed := World(gains)).outcome.lossy.best == best
    assert resumed.rounds < whole.rounds
    assert not Path("journal").exists()


@pytest.mark.parametrize("kind", [VariantError, UnexpectedError])
def test_a_failed_candidate_costs_only_itself_but_a_programming_error_fails_the_test(kind):
    class Failing(World):
        def write(self, candidate, path):
            if candidate.moves:
                raise kind("no such luck")
            super().write(candidate, path)

    if kind is UnexpectedError:
        with pytest.raises(RewriteFault, match="no such luck"):
            chosen(Failing())
    else:
        best, tuned = chosen(Failing())
        assert best == Candidate(recipe=Recipe())
        assert {trial.error for trial in tuned.trials} == {None, "no such luck"}
