"""Pytrees: nested containers that transforms take apart and put together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from slope._base import records
from slope._base.static import Static
from slope.errors import TreeError

T = TypeVar("T")

# None for a leaf, else (type, metadata, children). Plain tuples hash and compare at C speed,
# which is a large part of the cost of calling a jitted function.
Structure: TypeAlias = "tuple[type, Hashable, tuple[Structure, ...]] | None"


class Node(NamedTuple):
    """How to take one type of container apart, rebuild it, and name its children."""

    split: Callable[[Any], tuple[Iterable[Any], Hashable]]
    build: Callable[[Any, list[Any]], Any]
    labels: Callable[[Any], Iterable[str]] | None = None
    statics: Callable[[Any], str] = repr  # the metadata, for messages
    implicit: bool = False  # transforms open it, but to `tree_map` and `tree_flatten` it is a leaf


def _implicit_node(kind: Any) -> Node | None:
    if records.is_mapping(kind):
        return Node(
            _split_dict, lambda k, xs: kind(dict(_items(k, xs))), _key_labels, implicit=True
        )
    if not records.is_record(kind):
        return None

    def split(record: Any) -> tuple[Iterable[Any], Hashable]:
        fields = records.attributes(record)
        texts = tuple((name, x) for name, x in fields.items() if isinstance(x, str))
        others = {name: x for name, x in fields.items() if not isinstance(x, str)}
        return others.values(), (tuple(others), texts)

    def build(static: Any, values: Any) -> Any:
        return records.with_attributes(kind, [*zip(static[0], values, strict=True), *static[1]])

    return Node(split, build, lambda static: [f".{name}" for name in static[0]], implicit=True)


class _Nodes(dict[type, Node | None]):
    def __missing__(self, kind: type) -> Node | None:
        node = _implicit_node(kind)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            names = [f".{name}" for name in kind._fields]
            node = Node(lambda t: (t, None), lambda _, items: kind(*items), lambda _: names)
        self[kind] = node
        return node


class _Declared(dict[type, Node | None]):
    def __missing__(self, kind: type) -> Node | None:
        node = NODES[kind]
        return self.setdefault(kind, None if node and node.implicit else node)


class Hiding(NamedTuple):
    """What is special about a node whose metadata is the axes that its one child hides."""

    conform: Callable[[Any, Any, str], Any]  # a tree as the child of a node with these axes
    error: type[Exception]


class Wrapper:
    """The base of a type that is one tensor under another spelling. Ops read through it.

    It is a node, so that a transform returns the type that it was given. Where two trees must
    have one structure, it also matches a bare leaf.
    """

    __slots__ = ("_tensor",)
    _tensor: Any


NODES, _DECLARED = _Nodes(), _Declared()
HIDING: dict[type, Hiding] = {}
# These are emptied when a type that may be in use becomes a node.
DEPENDENT_CACHES: list[dict[Any, Any]] = [_DECLARED]


def _split_dict(mapping: dict[Any, Any]) -> tuple[Iterable[Any], Hashable]:
    return mapping.values(), tuple([k if type(k) is str else Static(k) for k in mapping])


def _keys(metadata: Any) -> list[Any]:
    return [key if type(key) is str else key.value for key in metadata]


def _items(metadata: Any, values: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(_keys(metadata), values, strict=True)


def _key_labels(metadata: Any) -> list[str]:
    return [f"[{key!r}]" for key in metadata]


NODES[type(None)] = Node(lambda _: ((), None), lambda *_: None)
NODES[tuple] = Node(lambda items: (items, None), lambda _, items: tuple(items))
NODES[list] = Node(lambda items: (items, None), lambda _, items: items)
NODES[dict] = Node(_split_dict, lambda keys, items: dict(_items(keys, items)), _key_labels)
NODES[OrderedDict] = Node(_split_dict, lambda k, items: OrderedDict(_items(k, items)), _key_labels)
NODES[defaultdict] = Node(
    lambda mapping: (mapping.values(), (mapping.default_factory, _split_dict(mapping)[1])),
    lambda metadata, items: defaultdict(metadata[0], _items(metadata[1], items)),
    lambda metadata: _key_labels(metadata[1]),
)


def register_node(
    cls: type[T],
    flatten: Callable[[T], tuple[Iterable[Any], Any]] | None = None,
    unflatten: Callable[[Any, list[Any]], T] | None = None,
) -> type[T]:
    """Make instances of `cls` containers that every transform and `tree_map` can look into.

    `flatten(obj)` returns `(children, metadata)` and `unflatten(metadata, children)` undoes it.
    The metadata is static: a jitted function is traced again when it changes. A dataclass, a
    namespace or a mapping needs neither function, so this can be its decorator.
    """
    if flatten is None and unflatten is None and (node := _implicit_node(cls)):
        declare(cls, node._replace(implicit=False))
        return cls
    if flatten is None or unflatten is None:
        raise TypeError(f"register_node: give both flatten and unflatten for {cls.__name__}.")

    def split(obj: T) -> tuple[Iterable[Any], Hashable]:
        children, metadata = flatten(obj)
        return children, Static(metadata)

    declare(cls, Node(split, lambda metadata, children: unflatten(metadata.value, children)))
    return cls


def declare(cls: type, node: Node) -> None:
    """Make a type a node."""
    NODES[cls] = node
    for cache in DEPENDENT_CACHES:
        cache.clear()


def flatten(tree: Any, leaves: list[Any], nodes: dict[type, Node | None] = NODES) -> Structure:
    """Append the leaves of `tree` to `leaves` and return its structure."""
    node = nodes[type(tree)]
    if node is None:
        leaves.append(tree)
        return None
    children, metadata = node.split(tree)
    parts: list[Structure] = []
    for child in children:
        if nodes[type(child)] is None:
            leaves.append(child)
            parts.append(None)
        else:
            parts.append(flatten(child, leaves, nodes))
    return type(tree), metadata, tuple(parts)


def leaves_in(tree: Any) -> list[Any]:
    """The leaves, as a transform finds them."""
    leaves: list[Any] = []
    flatten(tree, leaves)
    return leaves


def build(structure: Structure, leaves: Iterator[Any]) -> Any:
    """The tree of that structure, with leaves drawn from an iterator."""
    if structure is None:
        return next(leaves)
    kind, metadata, parts = structure
    children = [next(leaves) if part is None else build(part, leaves) for part in parts]
    return _node(kind).build(metadata, children)


def _node(kind: type) -> Node:
    node = NODES[kind]
    assert node is not None
    return node


def count(structure: Structure) -> int:
    """The number of leaves."""
    return 1 if structure is None else sum(map(count, structure[2]))


def is_single(structure: Structure) -> bool:
    """Whether it is that of one tensor, bare or in a `Wrapper`."""
    return structure is None or issubclass(structure[0], Wrapper)


def hidden_axes(structure: Structure) -> tuple[Any, ...]:
    """The axes that the root hides."""
    return cast("tuple[Any, ...]", structure[1]) if structure and structure[0] in HIDING else ()


def first_dims(structure: Structure) -> list[int]:
    """For each leaf, the axis that is its dim 0: the first one that is not hidden."""
    if structure is None:
        return [0]
    hidden = len(hidden_axes(structure))
    return [hidden + first for part in structure[2] for first in first_dims(part)]


def refuse_hidden(structure: Structure, rule: str, remedy: str) -> None:
    """Raise if any leaf has hidden axes."""
    for part in structure[2] if structure else ():
        if structure and structure[0] in HIDING:
            raise HIDING[structure[0]].error(f"{rule}, but has the dims {structure[1]}. {remedy}")
        refuse_hidden(part, rule, remedy)


def widened(structure: Structure, tree: Any, what: str) -> Structure:
    """The structure, with each leaf given the wrapper or hidden axes of its match in `tree`."""
    if structure is None and isinstance(tree, Wrapper):
        return flatten(tree, [])
    own = hidden_axes(structure)
    if type(tree) in HIDING and (structure is None or (own and structure[2])):
        other = flatten(tree, [])
        if count(other):
            return type(tree), (*own, *(a for a in hidden_axes(other) if a not in own)), (None,)
    if structure is None or own:
        return structure
    pairs = zip(structure[2], children_like(structure, tree, what), strict=True)
    return *structure[:2], tuple([widened(part, child, what) for part, child in pairs])


def labels(structure: Structure) -> list[str]:
    """How each child of the root would be written after the root's name."""
    assert structure is not None
    kind, metadata, parts = structure
    named = _node(kind).labels
    return list(named(metadata)) if named and parts else [f"[{i}]" for i in range(len(parts))]


def statics(structure: Structure) -> str:
    """The root's static fields as text."""
    assert structure is not None
    return _node(structure[0]).statics(structure[1])


def paths(structure: Structure, root: str) -> list[str]:
    """An expression for each leaf, such as `model.layers[0].bias`."""
    if structure is None:
        return [root]
    children = zip(labels(structure), structure[2], strict=True)
    return [path for label, part in children for path in paths(part, root + label)]


def describe(structure: Structure) -> str:
    """The structure as text, with `*` for a leaf."""
    if structure is None:
        return "*"
    kind, _, parts = structure
    if kind is type(None):
        return "None"
    if issubclass(kind, Wrapper):
        return kind.__name__
    if kind in HIDING:
        return f"{kind.__name__}({', '.join(map(repr, hidden_axes(structure)))})"
    names = [f"{label.strip('.[]')}=" for label in labels(structure)]
    if _node(kind).labels is None:
        names = [""] * len(parts)
    inner = ", ".join(name + describe(part) for name, part in zip(names, parts, strict=True))
    return f"{kind.__name__}({inner})"


def children_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The children of `tree`, whose root must match that of `structure`. Dicts match by key."""
    assert structure is not None
    kind, metadata, parts = structure
    if parts and kind in HIDING:
        return [HIDING[kind].conform(tree, metadata, what)]
    if type(tree) is kind:
        children, other = _node(kind).split(tree)
        found = list(children)
        if other == metadata and len(found) == len(parts):
            return found
        if type(tree) is dict and tree.keys() == set(_keys(metadata)):
            return [tree[key] for key in _keys(metadata)]
    if issubclass(kind, Wrapper) and (tree is None or NODES[type(tree)] is None):
        return [tree]
    expected, got = describe(structure), describe(flatten(tree, []))
    detail = f" with the static fields {statics(structure)}" if expected == got else ""
    raise TreeError(
        f"{what} must have the structure {expected}{detail}, but has "
        f"{'other static fields' if detail else got}. Use the same containers, keys and lengths."
    )


def leaves_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves."""
    if structure is None:
        return [tree]
    pairs = zip(structure[2], children_like(structure, tree, what), strict=True)
    return [leaf for part, child in pairs for leaf in leaves_like(part, child, what)]


def spread(prefix: Any, structure: Structure, what: str) -> list[Any]:
    """One entry per leaf, from a tree that may stop early. None counts as an entry."""
    if prefix is None or NODES[type(prefix)] is None:
        return [prefix] * count(structure)
    if structure is None and type(prefix) in HIDING:
        return [prefix]
    if structure is None:
        raise TreeError(f"{what} has the container {prefix!r} in the place of a single tensor.")
    if isinstance(prefix, list | tuple) and structure[0] in (list, tuple):
        prefix = structure[0](prefix)
    pairs = zip(children_like(structure, prefix, what), structure[2], strict=True)
    return [entry for child, part in pairs for entry in spread(child, part, what)]


class TreeDef:
    """The structure of a pytree, as `tree_flatten` returns it. Hashable and comparable."""

    __slots__ = ("_structure",)

    def __init__(self, structure: Structure) -> None:
        self._structure = structure

    @property
    def num_leaves(self) -> int:
        """The number of leaves."""
        return count(self._structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeDef) and self._structure == other._structure

    def __hash__(self) -> int:
        return hash(self._structure)

    def __repr__(self) -> str:
        return f"TreeDef({describe(self._structure)})"


def tree_flatten(tree: Any) -> tuple[list[Any], TreeDef]:
    """The leaves of a pytree, and its structure. None is a container with no leaves."""
    leaves: list[Any] = []
    return leaves, TreeDef(flatten(tree, leaves, _DECLARED))


def tree_unflatten(treedef: TreeDef, leaves: Sequence[Any]) -> Any:
    """The inverse of `tree_flatten`."""
    if not isinstance(treedef, TreeDef):
        raise TypeError("tree_unflatten: pass the structure first and the leaves second.")
    leaves = list(leaves)
    if len(leaves) != treedef.num_leaves:
        raise TreeError(
            f"tree_unflatten: {treedef} has {treedef.num_leaves} leaves, but got {len(leaves)}."
        )
    return build(treedef._structure, iter(leaves))


def _flatten_until(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool]) -> Structure:
    node = _DECLARED[type(tree)]
    if node is None or is_leaf(tree):
        leaves.append(tree)
        return None
    children, metadata = node.split(tree)
    return type(tree), metadata, tuple([_flatten_until(x, leaves, is_leaf) for x in children])


def tree_map(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """A pytree like `tree` that holds `fn` of each leaf and of the matching parts of `rest`.

    A container for which `is_leaf` holds is passed to `fn` whole.
    """
    leaves: list[Any] = []
    structure = (
        _flatten_until(tree, leaves, is_leaf) if is_leaf else flatten(tree, leaves, _DECLARED)
    )
    others = [leaves_like(structure, other, "tree_map: each tree") for other in rest]
    return build(structure, iter([fn(*group) for group in zip(leaves, *others, strict=True)]))
