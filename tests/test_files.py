"""`save` and `load` against the safetensors library, bad files, and DLPack."""

import ctypes
import errno
import json
import math
import os
import random
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

import slope
from slope import nn, optim
from slope.errors import DTypeError, FileFormatError, StateDictError, TracedValueError, TreeError

DTYPES = [f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "bfloat16", "float32", "float64", "complex64"]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mes modèles").mkdir()
    return tmp_path / "mes modèles" / "poids 重み.safetensors"


def assorted():
    tensors = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in DTYPES}
    return tensors | {
        "é/0-d": torch.tensor(-0.5),
        "empty": torch.zeros(0, 3),
        "odd": torch.ones(3).bool(),
    }


def described(tensors):
    return {
        k: (str(x.dtype).removeprefix("torch."), tuple(x.shape), x.tolist())
        for k, x in tensors.items()
    }


def raw(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(start, end, shape=None, dtype="U8"):
    return {
        "dtype": dtype,
        "shape": [end - start] if shape is None else shape,
        "data_offsets": [start, end],
    }


def test_slope_reads_what_the_library_writes(path):
    save_file(assorted(), path, {"author": "Zoë"})
    assert described(slope.load(path)) == described(assorted())
    assert slope.load_metadata(path) == {"author": "Zoë"}


def test_the_library_reads_what_slope_writes(path):
    slope.save(
        {key: slope.from_dlpack(x) for key, x in assorted().items()}, path, {"author": "Zoë"}
    )
    assert described(load_file(path)) == described(assorted())
    with safe_open(path, "pt") as file:
        assert file.metadata()["author"] == "Zoë"


def test_views_and_constants(path):
    x = slope.arange(6).reshape(2, 3)
    for view in (x.T, x.flip(1), x[:, ::2], slope.ones(1).expand(2, 2), slope.tensor(2.5), x[:0]):
        slope.save(view, path)
        assert (
            described({"tensor": slope.load(path)})
            == described(load_file(path))
            == described({"tensor": view})
        )


def test_nesting_and_python_values_come_back(path):
    plain = {"step": 2**70, "lr": 0.1, "best": -math.inf, "name": "é", 3: [None, (True, -0.0), {}]}
    slope.save(
        {**plain, "acc": np.float32(0.5), "deep": {"xs": [np.ones(2), slope.zeros(1)]}}, path
    )
    loaded = slope.load(path)
    assert [x.tolist() for x in loaded.pop("deep")["xs"]] == [[1, 1], [0]]
    assert repr(loaded) == repr({**plain, "acc": 0.5})
    assert set(load_file(path)) == {"deep.xs.0", "deep.xs.1"}


def test_modules_and_optimisers_become_state_dicts(path):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    model, opt = optim.Adam(model, 0.3)(model, model)
    slope.save({"model": model, "opt": opt}, path)
    loaded = slope.load(path)
    assert described(loaded["model"]) == described(model.state_dict())
    assert described(loaded["opt"]) == described(opt.state_dict())
    slope.save(model, path)
    torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).load_state_dict(
        load_file(path)
    )


def test_a_module_stores_tied_weights_once_and_a_dict_keeps_every_key(path):
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, False))
    model[1].weight = model[0].weight
    for saved, keys in [(model, {"0.weight"}), (model.state_dict(), {"0.weight", "1.weight"})]:
        slope.save(saved, path)
        loaded = slope.load(path)
        assert set(load_file(path)) == keys
        assert loaded["0.weight"] is loaded["1.weight"]


def test_a_file_that_another_program_edited_loads_by_name(path):
    slope.save({"a": [slope.ones(1)]}, path)
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    save_file({"a.0": torch.ones(1), "b": torch.zeros(1)}, path, metadata)
    assert set(slope.load(path)) == {"a.0", "b"}


def test_unaligned_data_is_loaded_into_aligned_memory(path):
    header = {"b": entry(3, 19, [2], "F64"), "a": entry(0, 3, dtype="BOOL"), "__metadata__": None}
    path.write_bytes(raw(header, bytes([0, 1, 7]) + np.array([1.5, -2.0]).tobytes()))
    loaded = slope.load(path)
    assert (loaded["a"].long().tolist(), loaded["b"].tolist()) == ([0, 1, 1], [1.5, -2])
    assert loaded["b"].numpy().ctypes.data % 64 == 0


def test_a_header_whose_length_looks_like_a_pickle(path):
    path.write_bytes(raw(json.dumps({"a": entry(0, 1)}).encode().ljust(0x0280), b"\5"))
    assert slope.load(path)["a"].tolist() == [5]


def test_converting_while_loading(path):
    save_file({"w": torch.tensor([1.5]).bfloat16(), "n": torch.tensor(3)}, path)
    found = described(slope.load(path, dtype=slope.float32))
    assert found == {"w": ("float32", (1,), [1.5]), "n": ("int64", (), 3)}


def test_shards(path):
    folder, index = path.parent, path.parent / "model.safetensors.index.json"
    save_file({"weight": torch.ones(1, 2)}, folder / "model-1.safetensors")
    save_file({"bias": torch.full((1,), 5.0)}, folder / "model-2.safetensors")
    with pytest.raises(FileFormatError, match="Name one"):
        slope.load(folder)

    def write_index(bias):
        places = {"weight": "model-1.safetensors", "bias": bias}
        index.write_text(
            json.dumps({"metadata": {"total_size": 12}, "weight_map": places}), "utf-8-sig"
        )

    write_index("model-2.safetensors")
    for source in (folder, index, str(index), os.fsencode(index)):
        assert slope.load(source, into=nn.Linear(2, 1))(slope.ones(2)).item() == 7
    for shard, error, words in [
        ("model-3.safetensors", FileNotFoundError, "model-3.safetensors' is missing"),
        ("model-1.safetensors", FileFormatError, "no such tensor"),
        (f"../{folder.name}/model-2.safetensors", FileFormatError, "outside its folder"),
        (str(folder / "model-2.safetensors"), FileFormatError, "outside its folder"),
        (2, FileFormatError, "no weight_map"),
    ]:
        write_index(shard)
        with pytest.raises(error, match=words):
            slope.load(index)


def test_loading_holds_the_model_once(path):
    make = lambda: nn.Sequential(*(nn.Linear(256, 256, False) for _ in range(20)))
    slope.save(make().bfloat16(), path)
    size = 20 * 256 * 256 * 4
    tracemalloc.start()
    try:
        with nn.init.skip():
            model = make()
        model.load_state_dict(slope.load(path, dtype=slope.float32))
        slope.load(path, into=model)
        slope.save(model, path)
        assert size < tracemalloc.get_traced_memory()[1] < 1.2 * size
    finally:
        tracemalloc.stop()


def test_loading_into_a_module_checks_first(path):
    save_file({"weight": torch.zeros(1, 2), "bias": torch.zeros(2)}, path)
    model = nn.Linear(2, 1)
    with pytest.raises(StateDictError, match=r"bias is \(2,\), not \(1,\)"):
        slope.load(path, into=model)
    assert model.weight.all()


GOOD = raw({"a": entry(0, 4)}, bytes(4))
BAD = {
    "is empty": b"",
    "truncated, to 5 bytes": GOOD[:5],
    "truncated, to 20 bytes": GOOD[:20],
    "truncated, or the offsets are out of range": GOOD[:-1],
    "out of range": raw({"a": entry(2**40, 2**41)}),
    "2 bytes follow": GOOD + bytes(2),
    "overlap": raw({"a": entry(0, 4), "b": entry(2, 6)}, bytes(6)),
    "a gap": raw({"a": entry(1, 4)}, bytes(4)),
    "needs 16 bytes": raw({"a": entry(0, 4, dtype="F32")}, bytes(4)),
    "no valid offsets": raw({"a": entry(-4, 0)}),
    "no valid shape": raw({"a": entry(0, 0, [0, 2**62, 2**62])}),
    "'F8_E4M3', which Slope lacks": raw({"a": entry(0, 1, dtype="F8_E4M3")}, bytes(1)),
    "the limit is 100,000,000": (2**50).to_bytes(8, "little") + b"{}",
    "comes twice": raw(b'{"a": 1, "a": 2}'),
    "not valid JSON": raw(b'{"a":' + b"[" * 100_000),
    "strings to strings": raw({"__metadata__": {"a": 1}}),
    "format version 2": raw({"__metadata__": {"slope": '{"version": 2}'}}),
    "outline is malformed": raw(
        {"__metadata__": {"slope": '{"version": 1, "tree": {"set": []}, "copies": []}'}}
    ),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "a pickle": b"\x80\x04K\x01.",
    "web page": b"<!DOCTYPE html><title>Sign in</title>",
    "not a safetensors file": b"weights = [1, 2, 3]",
}


@pytest.mark.parametrize("words", BAD)
def test_a_bad_file_is_named_with_its_fault(path, words):
    path.write_bytes(BAD[words])
    with pytest.raises(FileFormatError, match=words) as caught:
        slope.load(path)
    assert path.name in str(caught.value)


@pytest.mark.parametrize("zipped", [True, False])
def test_torchs_own_files_are_not_unpickled(path, zipped):
    torch.save({"a": torch.ones(1)}, path.with_suffix(".pt"), _use_new_zipfile_serialization=zipped)
    with pytest.raises(FileFormatError, match="never unpickles"):
        slope.load(path.with_suffix(".pt"))
    with pytest.raises(FileNotFoundError, match="pickles such as"):
        slope.load(path.parent)


def mutated(rng, data):
    """A file with some bytes changed, added or cut, or with one part of its header replaced."""
    if rng.random() < 0.5:
        at, new = (
            rng.randrange(len(data)),
            rng.choice([rng.randbytes(1), b"%d" % rng.randrange(10), b""]),
        )
        return data[:at] + new + data[at + rng.choice([0, 1, 1, 1, 9, len(data)]) :]
    length = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + length])
    outline = json.loads(header["__metadata__"]["slope"])
    part = rng.choice([header, header, outline])
    while True:
        key = rng.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not (isinstance(part[key], dict | list) and part[key] and rng.random() < 0.8):
            break
        part = part[key]
    text = header["__metadata__"]["slope"]
    part[key] = rng.choice(
        [None, True, -1, 0, 1, 4, 2**63, 1.0, "", "F16", "I32", [], [[]], [0] * 70, {}]
    )
    if isinstance(header["__metadata__"], dict) and header["__metadata__"].get("slope") == text:
        header["__metadata__"]["slope"] = json.dumps(outline)
    return raw(header, data[8 + length :])


def test_fuzzed_files_load_as_the_library_loads_them_or_raise(path):
    tree = {
        "a": slope.arange(4.0),
        "b": [slope.zeros(0, 2), slope.arange(6, dtype=slope.int16)],
        "c": 1,
    }
    slope.save(tree, path)
    rng, original, loaded = random.Random(0), path.read_bytes(), 0
    for _ in range(2000):
        path.write_bytes(mutated(rng, original))
        try:
            leaves = slope.tree_flatten(slope.load(path))[0]
        except FileFormatError:
            continue
        try:
            expected = list(load_file(path).values())
        except SafetensorError:
            pytest.fail(f"Slope accepted {path.read_bytes()}")
        found = [x for x in leaves if isinstance(x, slope.Tensor)]
        contents = lambda xs: sorted((tuple(x.shape), x.numpy().tobytes()) for x in xs)
        assert contents(found) == contents(expected)
        loaded += 1
    assert 100 < loaded < 1000


@pytest.mark.parametrize(
    ("tree", "error", "words"),
    [
        ({"f": [print]}, TreeError, "f.0 is a builtin"),
        ({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, TreeError, "'a.b' is taken"),
        ({"__metadata__": np.ones(1)}, TreeError, "is taken"),
        ({(1, 2): 3}, TreeError, "a str or an int"),
        ({"z": np.ones(1, complex)}, DTypeError, "z is complex128"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, tree, error, words):
    slope.save(slope.ones(1), path)
    with pytest.raises(error, match=words):
        slope.save(tree, path)
    assert (slope.load(path).item(), list(path.parent.iterdir())) == (1, [path])


def test_mistaken_calls(path):
    with pytest.raises(TypeError, match=r"slope\.save\(tree, path\)"):
        slope.save(path, {})
    with pytest.raises(IsADirectoryError):
        slope.save({}, path.parent)
    with pytest.raises(FileNotFoundError, match="Create it"):
        slope.save({}, path.parent / "absent" / "x")
    with pytest.raises(TracedValueError, match="Save it outside"):
        slope.jit(lambda x: slope.save(x, path))(slope.ones(1))


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize("killed", [False, True])
def test_running_out_of_room_or_being_killed_midway_leaves_the_old_file(path, killed):
    slope.save(slope.ones(1), path)
    script = f"""
import resource, signal, sys, slope
x = slope.zeros(1_000_000) + 1
signal.signal(signal.SIGXFSZ, {"signal.SIG_DFL" if killed else "signal.SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
slope.save(x, sys.argv[1])
"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert slope.load(path).tolist() == slope.load(path.parent).tolist() == [1]
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert f"{os.strerror(errno.EFBIG)}; nothing was saved" in done.stderr
        assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_permissions(path):
    slope.save(slope.zeros(1), path)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    slope.save(slope.ones(1), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, slope.load(path).item()) == (
        True,
        0o640,
        1,
    )


@pytest.mark.parametrize("dtype", [*DTYPES, "complex128"])
def test_dlpack_with_torch(dtype):
    theirs = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype))
    for x in (theirs, theirs.T, theirs[0, 1], theirs[:0]):
        ours = slope.from_dlpack(x)
        assert described({0: ours}) == described({0: x}) == described({0: torch.from_dlpack(ours)})


def test_dlpack_with_numpy_and_strided_tensors():
    x = slope.from_dlpack(np.arange(6.0).reshape(2, 3)[::-1])
    for view in (x, x.T, x.flip(1), x[:1].expand(4, 3)):
        for convert in (np.from_dlpack, np.asarray, torch.from_dlpack):
            assert convert(view).tolist() == view.tolist()


def test_no_other_library_can_change_a_tensor():
    source = torch.zeros(2)
    x = slope.from_dlpack(source)
    source += 1
    torch.from_dlpack(x).add_(2)
    shared = np.from_dlpack(x, copy=False)
    assert x.tolist() == [0, 0]
    assert np.shares_memory(shared, x.numpy())
    assert not shared.flags.writeable
    with pytest.raises(BufferError, match="flipped"):
        torch.from_dlpack(x.flip(0), copy=False)


def test_compiled_results_can_be_saved_and_shared(backend, path):
    double = slope.jit(lambda x: x * 2, donate_argnums=0)
    x = double(slope.arange(3.0))
    slope.save(x, path)
    shared = np.from_dlpack(x, copy=False)
    assert double(x).tolist() == double(slope.load(path)).tolist() == [0, 4, 8]
    assert shared.tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("code", "size"),
    [("F4", 4), ("F6_E2M3", 6), ("F6_E3M2", 6)]
    + [(f"F8_{name}", 8) for name in ("E5M2", "E4M3", "E8M0", "E4M3FNUZ", "E5M2FNUZ")],
)
def test_metadata_needs_no_dtype_of_slopes(path, code, size):
    def write(size):
        header = {"__metadata__": {"by": "me"}, "a": entry(0, size, [8], code)}
        path.write_bytes(raw(header, bytes(size)))

    write(size)
    assert slope.load_metadata(path) == {"by": "me"}
    with pytest.raises(FileFormatError, match=f"'{code}', which Slope lacks"):
        slope.load(path)
    write(size + 1)
    with pytest.raises(FileFormatError, match=f"needs {size} bytes"):
        slope.load_metadata(path)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("copy", "flags"), [(True, 2), (None, 2), (False, 1)])
def test_a_capsule_says_whether_it_is_a_copy_or_read_only(dtype, copy, flags):
    capsule = slope.ones(3, dtype=dtype).__dlpack__(max_version=(1, 0), copy=copy)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    # In dlpack.h, the flags follow a version of 8 bytes and two pointers.
    offset = 8 + 2 * ctypes.sizeof(ctypes.c_void_p)
    assert ctypes.c_uint64.from_address(address + offset).value == flags
