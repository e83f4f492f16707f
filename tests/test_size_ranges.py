"""Conditions on sizes, in Python and in ONNX, and the graph that joins two branches."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from support import Net, mlp, normal, run_onnx

from harness.core import conditions
from harness.graph.join import join
from harness.graph.saving import save
from harness.graph.size_guard import compile_condition, editor_at_end, refuse_unless
from harness.records.size_range import SizeRange
from harness.runtimes.torch.capture.guards import simplified

pytestmark = pytest.mark.parity

PLACES = {"batch": [("x", 0)], "sequence": [("x", 1)]}
SIZES = st.fixed_dictionaries({"batch": st.integers(1, 12), "sequence": st.integers(1, 40)})
NUMBERS = st.integers(1, 20)
TERMS = st.recursive(
    st.sampled_from(list(PLACES)),
    lambda terms: st.one_of(
        st.builds("({} {} {})".format, terms, st.sampled_from("+-*"), terms | NUMBERS),
        st.builds("({} {} {})".format, terms, st.sampled_from(["//", "%"]), NUMBERS),
        st.builds("{}({}, {})".format, st.sampled_from(["min", "max"]), terms, terms | NUMBERS),
        st.builds("{}({} / {})".format, st.sampled_from(["int", "math.floor", "math.ceil"]), terms, NUMBERS),
    ),
    max_leaves=3,
)
COMPARISONS = st.builds("{} {} {}".format, TERMS, st.sampled_from(["<", "<=", "==", "!=", ">="]), NUMBERS)
CONDITIONS = st.lists(COMPARISONS, min_size=1, max_size=3).map(conditions.all_of)


@given(st.lists(CONDITIONS, min_size=1, max_size=3), st.lists(SIZES, min_size=8, max_size=8))
def test_combined_and_simplified_conditions_mean_the_same(parts, points):
    for sizes in points:
        each = [conditions.holds(part, sizes) for part in parts]
        assert conditions.holds(simplified(parts), sizes) == all(each)
        assert conditions.holds(conditions.any_of(parts), sizes) == any(each)
        assert conditions.holds(conditions.opposite(parts[0]), sizes) != each[0]


def test_guards_on_one_axis_read_as_plain_bounds():
    guards = ["(sequence - 1) // 2 + 1 > 2", "sequence != 1", "min(512, sequence) == sequence"]
    assert simplified(guards) == "sequence >= 5 and sequence <= 512"


def test_branches_that_leave_no_gap_state_only_what_they_share():
    ways = [
        "height % 2 == 0 and width % 2 == 0",
        "height % 2 != 0 and height >= 2",
        "height % 2 == 0 and width % 2 != 0",
    ]
    branches = [simplified([way, "height >= 4"]) for way in ways]
    assert conditions.any_of(branches) == "height >= 4"
    assert not conditions.holds(conditions.any_of(branches[:2]), {"height": 4, "width": 5})


@pytest.mark.parametrize("text", ["open('ran', 'w')", "batch.__class__", "9 ** 9 ** 9", "'a' * batch", "a b"])
def test_a_stored_range_is_arithmetic_and_nothing_else(text):
    with pytest.raises(ValidationError):
        SizeRange(condition=text)


@given(
    st.lists(CONDITIONS, min_size=1, max_size=2).map(conditions.any_of),
    st.lists(SIZES, min_size=4, max_size=4),
)
def test_a_guarded_file_answers_inside_its_range_and_names_it_outside(condition, points):
    model = ir.from_proto(Net("sequence").add("Neg").model())
    edit = editor_at_end(model.graph)
    refuse_unless(edit, compile_condition(edit, condition, PLACES), "the range")
    save(model, Path("net.onnx"))
    for sizes in points:
        x = normal(sizes["batch"], sizes["sequence"])
        if conditions.holds(condition, sizes):
            np.testing.assert_array_equal(run_onnx("net.onnx", x)[0], -x)
        else:
            with pytest.raises(Exception, match="this file holds only for the range"):
                run_onnx("net.onnx", x)


@given(st.lists(st.sampled_from(["Tanh", "Neg", "Abs"]), max_size=2), st.sampled_from(["Sin", "Neg"]))
def test_joined_branches_share_their_layers_and_each_keeps_its_function(middle, other):
    def network(operators):
        net = mlp()
        for operator in operators:
            net.add(operator)
        return net.add("MatMul", normal(4, 2)).model()

    first, second = network(middle), network([other, *middle[1:]])
    joined = ir.from_proto(network(middle))
    join(joined, ir.from_proto(network([other, *middle[1:]])), "batch <= 3", PLACES)
    onnx.checker.check_model(model := ir.to_proto(joined), full_check=True)
    assert [node.op_type for node in model.graph.node if node.op_type in ("Gemm", "MatMul")] == [
        "Gemm",
        "Gemm",
        "MatMul",
    ]
    for batch, expected in ((3, first), (4, second)):
        x = normal(batch, 16)
        np.testing.assert_allclose(run_onnx(model, x)[0], run_onnx(expected, x)[0], atol=1e-5)


def test_a_body_keeps_no_name_that_the_graph_around_it_gives_out_later():
    model = ir.from_proto(mlp().add("Tanh").add("Neg").add("Abs").model())
    join(model, ir.from_proto(mlp().add("Sin").add("Neg").add("Abs").model()), "batch <= 3", PLACES)
    model.graph[-2].outputs[0].name = next(iter(model.graph.subgraphs()))[0].outputs[0].name
    save(model, Path("net.onnx"))
    names = [value.name for node in ir.load("net.onnx").graph.all_nodes() for value in node.outputs]
    assert len(names) == len(set(names))
