"""Pytrees."""

from collections import OrderedDict, defaultdict, namedtuple

import pytest

import slope
from slope.errors import TreeError

Point = namedtuple("Point", "x y")


class Box:
    def __init__(self, item, label):
        self.item, self.label = item, label


slope.register_node(Box, lambda box: ([box.item], box.label), lambda label, xs: Box(*xs, label))


@pytest.mark.parametrize(
    ("tree", "leaves"),
    [
        (1, [1]),
        ("text", ["text"]),
        (None, []),
        ([(), {}, None], []),
        ((1, [2, {"b": 3, "a": Point(4, 5)}]), [1, 2, 3, 4, 5]),
        ({1: 1, "a": 2, (0, 1): 3}, [1, 2, 3]),
        (OrderedDict(z=1, a=2), [1, 2]),
        (defaultdict(list, a=[1]), [1]),
    ],
)
def test_round_trip(tree, leaves):
    found, structure = slope.tree_flatten(tree)
    assert (found, structure.num_leaves) == (leaves, len(leaves))
    assert repr(slope.tree_unflatten(structure, found)) == repr(tree)


def test_structures_compare_by_type_keys_and_metadata():
    def structures():
        trees = [(0, 0), [0, 0], Point(0, 0), (0, None), {1: 0}, {True: 0}, {1.0: 0}]
        return [slope.tree_flatten(t)[1] for t in [*trees, Box(0, 1), Box(0, True), Box(0, [1])]]

    assert structures() == structures()
    assert len({*structures(), *structures()}) == len(structures())


def test_map_matches_dicts_by_key_and_stops_at_the_first_trees_leaves():
    got = slope.tree_map(lambda a, b: (a, b), {"x": 1, "y": [2]}, {"y": [[3, 4]], "x": 5})
    assert got == {"x": (1, 5), "y": [(2, [3, 4])]}


def test_a_registered_class():
    box = slope.tree_map(lambda n: n + 1, Box([1, 2], "name"))
    assert (type(box), box.item, box.label) == (Box, [2, 3], "name")


@pytest.mark.parametrize(
    ("first", "second"),
    [((1, 2), (1,)), ((1,), [1]), ({"a": 1}, {"b": 1}), ([1], 1), (Box(1, "a"), Box(1, "b"))],
)
def test_mismatched_trees(first, second):
    with pytest.raises(TreeError, match="must have the structure"):
        slope.tree_map(max, first, second)


def test_unflatten_checks_its_arguments():
    leaves, structure = slope.tree_flatten([1, 2])
    with pytest.raises(TreeError, match="2 leaves, but got 1"):
        slope.tree_unflatten(structure, [1])
    with pytest.raises(TypeError, match="structure first"):
        slope.tree_unflatten(leaves, structure)
