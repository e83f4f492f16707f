"""The whole search, on fake timings and accuracies and a fake clock. No process starts."""

import math
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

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
from harness.optimize.search.confirmation import commonest, confirm
from harness.optimize.search.evaluator import Evaluator, RewriteFault
from harness.optimize.search.finish import choose_files
from harness.optimize.search.journal import Journal
from harness.optimize.search.pair_timer import PairTimer
from harness.optimize.search.stages import search
from harness.records.model import Signature, Tensor
from harness.records.variants import Cell, Check, Parity, VariantFile, VariantResult
from harness.runtimes.base import Target
from harness.runtimes.onnxruntime import ORT_FP32, ORT_TUNED
from harness.runtimes.registry import find_variant

CELL = Cell(1, 1)
LAYERS = [LayerOutline(name, False, 16, 16) for name in ("first", "second", "third")]
PLAIN_DB = 45


class World:
    """Stands for the builder. `seconds` and `sqnr_db` say how each candidate would turn out."""

    variants, kept_float, errors = (ORT_TUNED,), (), MappingProxyType({})

    def __init__(self, gains=None, int8_gain=2.0, sqnr_db=lambda _: PLAIN_DB, seed=0):
        self.gains, self.int8_gain, self.sqnr_db = gains or {}, int8_gain, sqnr_db
        self.scratch, self.random, self.now, self.rounds = Path.cwd(), np.random.default_rng(seed), 0.0, 0
        self.ready = {"ort-fp32": ReadyFile(VariantResult(name="ort-fp32", status="ok"), Path("fp32"))}
        self.candidates, self.timed = {}, []

    def seconds(self, candidate, cell=CELL):
        """A gain may be a function of the cell."""
        gains = {name: gain(cell) if callable(gain) else gain for name, gain in self.gains.items()}
        moves = [move.rewrite for move in candidate.moves]
        rewrites = [*candidate.graph_rewrites, *moves, *candidate.call, candidate.runtime]
        share = 1 - len(candidate.recipe.float_layers) / len(LAYERS) if candidate.recipe else 0
        return (1 - share + share / self.int8_gain) / math.prod(gains.get(name, 1) for name in rewrites)

    def matches(self, candidate):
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
        self.write(candidate.file, path := Path(value_hash(repr(candidate.file))))
        return path


class FakeTimer(PairTimer):
    def __init__(self, world):
        super().__init__(ORT_FP32, 1, None, 0)
        self.world = world

    def time_round(self, files, cell, feed, seconds):
        world = self.world
        world.now, world.rounds = world.now + 0.1, world.rounds + 1
        world.timed += [(cell, self._candidate(file)) for file in files.values()]
        times = {
            str(file): world.seconds(self._candidate(file), cell) * world.random.lognormal(0, 0.004)
            for file in files.values()
        }
        return [{name: stats.Slice(time, np.ones(1), 1) for name, time in times.items()}] * 10

    def _candidate(self, file):
        return replace(self.world.candidates[file.target.path], call=file.target.call)

    def outputs(self, file, feed):
        candidate = self._candidate(file)
        error = 10 ** (-self.world.sqnr_db(candidate.recipe) / 20) if candidate.recipe else 0
        names = [*candidate.call, *(move.rewrite for move in candidate.moves)]
        return {"y": feed["x"] * (1 + error + sum(self.world.errors.get(name, 0) for name in names))}

    def attempt(self, side, file, feed):
        return self.outputs(file, feed)


def confirmed(world, cells, seconds=1000):
    tensors = [[Tensor(name=name, dtype="float32", shape=["batch", 16])] for name in "xy"]
    signature = Signature(
        inputs=tensors[0], outputs=tensors[1], output_kinds={"y": "values"}, timed_shapes={"x": [16]}
    )
    data = ModelData(make_splits(read(normal(2000, 16)), None, 0), signature)
    journal = Journal(Path("journal"), "key", seconds, lambda: world.now)
    evaluator = Evaluator(data, data.splits.validation, 0, Options(), world, FakeTimer(world), journal)
    outcomes = search(evaluator, cells, 5000)
    journal.close()
    return {cell: confirm(evaluator, outcomes[cell], commonest(outcomes), cell, 1) for cell in cells}


def searched(world, seconds=1000):
    return confirmed(world, [CELL], seconds)[CELL].outcome.own


def all_chosen(world, cells=(CELL,), vetoes=lambda _: False):
    """Each candidate that is shipped, with its record."""
    candidates = {}

    def write(cell, state):
        name = f"{state.best.runtime or 'ort'}-tuned"
        file = VariantFile(name=name, file="tuned", recipe={"other_operators": []}, **cell._asdict())
        candidates[file.key] = state.best
        return Loadable(file, ORT_FP32, Target())

    def check(loadables):
        failures = {each.key: ["it is far off"] * bool(vetoes(candidates[each.key])) for each in loadables}
        parities = {key: Parity(passed=not found, failures=found) for key, found in failures.items()}
        return {key: Checked(Check(status="ok").with_parity(parity)) for key, parity in parities.items()}

    files = choose_files(confirmed(world, list(cells)), write, check)
    return [(candidates[result.key], tuned) for result, tuned in files]


def chosen(world, vetoes=lambda _: False):
    (only,) = all_chosen(world, vetoes=vetoes)
    return only


def test_real_gains_are_kept_and_their_steps_multiply_to_the_speedup():
    best, tuned = chosen(
        World({"early-token": 1.2, "pad-channels": 1.1, "nan-guard": 0.9, "widen-depthwise": 0.8})
    )
    assert (best.graph_rewrites, best.recipe) == (("early-token",), Recipe())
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
    best, tuned = chosen(World({"gelu": 1.2}), vetoes=lambda candidate: candidate.recipe)
    assert best == Candidate(moves=(Move("gelu"),))
    assert tuned.reason == "the test split vetoed the choice (it is far off)"
    with pytest.raises(VariantError, match="even the FP32 file misses parity"):
        chosen(World(), vetoes=lambda _: True)


def test_a_stopped_search_goes_on_without_measuring_twice():
    gains = {"attention": 1.2, "pad-channels": 1.1}
    best = searched(whole := World(gains)).lossy.best
    early = searched(stopped := World(gains), seconds=1.5).lossy
    assert stopped.rounds < whole.rounds
    assert early is None or early.best != best
    assert searched(resumed := World(gains)).lossy.best == best
    assert resumed.rounds < whole.rounds
    assert not Path("journal").exists()


@pytest.mark.parametrize("kind", [VariantError, UnexpectedError])
def test_a_failed_candidate_costs_only_itself_but_a_programming_error_fails_the_test(kind):
    class Failing(World):
        def write(self, candidate, path):
            if any(move.node for move in candidate.moves):
                raise kind("no such luck")
            super().write(candidate, path)

    if kind is UnexpectedError:
        with pytest.raises(RewriteFault, match="no such luck"):
            chosen(Failing())
    else:
        best, tuned = chosen(Failing())
        assert best == Candidate(recipe=Recipe())
        assert {trial.error for trial in tuned.trials} == {None, "no such luck"}


def test_the_call_is_a_step_of_its_own_for_fp32_too():
    best, tuned = chosen(World({"bound": 1.4, "no-arena": 0.9}))
    assert best == Candidate(recipe=Recipe(), call=("bound",))
    assert [step.gain for step in tuned.steps] == pytest.approx([2, 1.4], rel=0.015)
    assert (tuned.call, tuned.call_gain) == (("bound",), pytest.approx(1.4, rel=0.015))
    assert chosen(World({"bound": 1.4}, int8_gain=0.8))[0] == replace(FP32, call=("bound",))


def test_a_rewrite_whose_fault_int8_would_hide_is_not_kept():
    world = World({"real-tokens": 1.8, "attention": 1.2})
    world.errors = {"real-tokens": 0.003}
    assert chosen(world)[0].moves == (Move("attention"),)


def on_two_runtimes(gains, **details):
    world = World(gains, **details)
    world.variants = (ORT_TUNED, find_variant("openvino-tuned"))
    return world


@pytest.mark.parametrize(("gain", "wins"), [(0.5, False), (1, False), (1.3, True)])
def test_another_runtime_gets_a_file_only_where_it_is_faster(gain, wins):
    (own, _), *others = all_chosen(on_two_runtimes({"openvino": gain}))
    assert own == Candidate(recipe=Recipe())
    assert [best for best, _ in others] == [Candidate(recipe=Recipe(), runtime="openvino")] * wins
    assert [tuned.speedup for _, tuned in others] == pytest.approx([2.6] * wins, rel=0.015)


@pytest.mark.parametrize(("error", "is_taken"), [(0.01, True), (0.5, False)])
def test_bf16_is_lossy_and_has_to_keep_parity(error, is_taken):
    world = on_two_runtimes({"bf16": 1.5}, sqnr_db=lambda _: 3)
    world.errors = {"bf16": error}
    (own, _), *others = all_chosen(world)
    assert own == FP32
    assert [(best.call, tuned.reason) for best, tuned in others] == [(("bf16",), None)] * is_taken


def test_a_veto_on_another_runtime_leaves_the_first_ones_file():
    world = on_two_runtimes({"openvino": 1.3})
    assert chosen(world, vetoes=lambda candidate: candidate.runtime)[0] == Candidate(recipe=Recipe())


@pytest.mark.parametrize(("at_batch_1", "files"), [(0.99, 1), (0.9, 2)])
def test_one_file_serves_all_where_it_is_within_three_percent(at_batch_1, files):
    world = World({"real-tokens": lambda cell: 1.8 if cell.batch > 1 else at_batch_1})
    assert len({best for best, _ in all_chosen(world, [CELL, Cell(32, 1)])}) == files


def test_what_loses_at_the_smallest_and_the_largest_batch_is_not_tried_between():
    world = World({"pad-channels": 0.8, "widen-depthwise": lambda cell: 1.2 if cell.batch > 1 else 0.8})
    found = all_chosen(world, [CELL, Cell(8, 1), Cell(32, 1)])
    assert [len(best.moves) for best, _ in found] == [0, 1, 1]
    tried = {(cell.batch, move.rewrite) for cell, candidate in world.timed for move in candidate.moves}
    assert {batch for batch, rewrite in tried if rewrite == "pad-channels"} == {1, 32}


def test_a_layer_that_takes_no_time_is_not_rewritten():
    class Lopsided(World):
        def profile(self, candidate, feed, threads):
            return Profile(
                [NodeCost("first", "Gemm", "", 1, 16), NodeCost("third", "Gemm", "", 99, 16)], 100, 0
            )

    chosen(world := Lopsided())
    assert not any(move.node for _, candidate in world.timed for move in candidate.moves)
