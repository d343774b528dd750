"""Writes an array as the TorchScript archive that libtorch loads. torch itself no longer can."""

import pickle
import struct
import zipfile
from pathlib import Path

from lamprey.common.arrays import Array

# A module whose one parameter is named 0.
MODULE_SOURCE = """class Module(Module):
  __parameters__ = ["0", ]
  __buffers__ = []
  __annotations__ = []
  __annotations__["0"] = Tensor
"""
PROTOCOL = pickle.PROTO + b"\x02"


def write_tensor(path: Path, array: Array) -> None:
    """Writes the array as float32."""
    values = array.astype("<f4", order="C")
    members = {
        "data/0": values.tobytes(),
        "data.pkl": _module_pickle(values),
        "code/__torch__.py": MODULE_SOURCE.encode(),
        "constants.pkl": PROTOCOL + pickle.EMPTY_TUPLE + pickle.STOP,
        "version": b"3\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            # A ZipInfo has a fixed date, so equal arrays give equal files.
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)


def _module_pickle(values: Array) -> bytes:
    """Spells out the pickle, since the classes that it names exist only inside libtorch."""
    kind = _global("torch", "FloatStorage")
    storage = _tuple(_text("storage"), kind, _text("0"), _text("cpu"), _integer(values.size))
    arguments = _tuple(
        storage + pickle.BINPERSID,
        _integer(0),
        _tuple(*map(_integer, values.shape)),
        _tuple(*(_integer(stride // values.itemsize) for stride in values.strides)),
        pickle.NEWFALSE,
        _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE,
    )
    tensor = _global("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE
    module = _global("__torch__", "Module") + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    state = pickle.EMPTY_DICT + pickle.MARK + _text("0") + tensor + pickle.SETITEMS
    return PROTOCOL + module + state + pickle.BUILD + pickle.STOP


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _text(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(text)) + text.encode()


def _integer(number: int) -> bytes:
    return pickle.BININT + struct.pack("<i", number)


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE
