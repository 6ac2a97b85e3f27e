"""Dims and DimLists on their own. Name inference reads bytecode, so run this on each Python."""

import copy
import pickle
import types

import pytest

from slope_dims import Dim, DimensionBindError, DimList, dimlists, dims

top, bottom = dims()
alone = dims()


def names(*made):
    return " ".join(dim.name for dim in made)


def test_names_at_module_level():
    assert names(top, bottom, alone) == "top bottom alone"


def test_names_in_a_function_however_often_it_has_run():
    for _ in range(200):  # enough for the interpreter to specialise the call
        a, b, c = dims()
        d = dims()
        e, f = dims(2)
        g, h = dims(sizes=[2, None])
        assert names(a, b, c, d, e, f, g, h) == "a b c d e f g h"


def test_names_of_closure_variables_globals_attributes_and_class_fields():
    global late
    box = types.SimpleNamespace(inner=types.SimpleNamespace())
    shared, local, late = dims()
    box.left, box.inner.right = dims()
    box.one = dims()

    def inner():
        nonlocal shared
        before = shared
        other, shared = dims()
        return before, other, shared

    class Fields:
        row, column = dims()

    assert names(*inner(), local, late) == "shared other shared local late"
    assert names(box.left, box.inner.right, box.one) == "left right one"
    assert names(Fields.row, Fields.column) == "row column"


def test_names_when_a_store_is_fused_with_what_follows():
    scope = {"dims": dims}
    exec("def f():\n i = dims(); j = i\n a, b, c = dims(); d = c\n return j, a, b, d", scope)
    assert names(*scope["f"]()) == "i a b c"


def test_more_names_than_one_byte_can_number():
    wanted = [f"v{n}" for n in range(300)]
    scope, targets = {"dims": dims}, ", ".join(wanted)
    exec(f"def f():\n {targets} = dims()\n return {targets}", scope)
    assert names(*scope["f"]()).split() == wanted


def test_odd_targets():
    _, _, z = dims()
    (only,) = dims()
    first = second = dims()
    table = {}
    x, table["y"] = dims()
    assert names(z, only, first, x, table["y"]) == "z only first x d1"
    assert first is second


def test_counts_and_strings_need_no_assignment():
    assert names(*dims(3)) == "d0 d1 d2"
    assert names(*dims("i j, k")) == "i j k"
    assert [d.size for d in dims("i j", sizes=[2, 3])] == [2, 3]
    assert isinstance(dims(1), Dim) and isinstance(dims("i"), Dim) and dims(0) == ()
    with pytest.raises(TypeError, match="cannot tell how many"):
        print(dims())
    with pytest.raises(TypeError, match="cannot tell how many"):
        _head, *_tail = dims()
    with pytest.raises(ValueError, match="3 are asked for, but sizes has 2"):
        dims(3, sizes=[1, 2])
    with pytest.raises(ValueError, match="cannot make -1"):
        dims(-1)


def test_a_size_is_bound_once():
    i = Dim("i")
    assert not i.is_bound
    with pytest.raises(DimensionBindError, match="i is unbound"):
        _ = i.size
    i.size = 3
    i.size = 3
    with pytest.raises(DimensionBindError, match=r"i has size 3.*size 4"):
        i.size = 4
    assert (i.is_bound, i.size, Dim("j", 0).size, repr(i), f"{i}") == (True, 3, 0, "i", "i")
    with pytest.raises(DimensionBindError, match="cannot have size -1"):
        Dim("k", -1)
    with pytest.raises(TypeError, match="must be an int"):
        Dim("k", 2.0)
    with pytest.raises(TypeError, match="name must be a string"):
        Dim(3)


def test_dims_are_found_in_containers_by_identity():
    i, j, other_i = Dim("i"), Dim("j"), Dim("i")
    assert j in (i, j) and other_i not in (i, j) and other_i not in {i, j}
    assert (i, j) == (i, j) and (i, j) != (j, i) and [i, j].index(j) == 1
    assert copy.copy(i) is i and copy.deepcopy([i])[0] is i
    a, b = pickle.loads(pickle.dumps([Dim("n", 2)] * 2))
    assert a is b and (a.name, a.size) == ("n", 2)


def test_dimlists():
    rest, pair, sized = dimlists(sizes=[None, 2, [3, None]])
    assert (repr(rest), repr(pair), rest.is_bound) == ("*rest", "(pair0, pair1)", False)
    assert (sized[0].size, sized[-1].is_bound) == (3, False)
    with pytest.raises(DimensionBindError, match=r"\*rest is unbound"):
        len(rest)
    rest.bind([4, 5, 6])
    assert [d.size for d in rest] == [4, 5, 6] and rest[1:] == (rest[1], rest[2])
    with pytest.raises(DimensionBindError, match="cannot be bound to 2 dims"):
        rest.bind_len(2)
    with pytest.raises(DimensionBindError, match="sized0 has size 3"):
        sized.bind([7, 7])
    with pytest.raises(IndexError):
        pair[2]
    i = Dim("i")
    assert DimList([i, 2])[0] is i and len(DimList(0)) == 0
