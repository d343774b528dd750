"""Turns a trained `dorado` arm and its calibration into the model folder that Dorado loads."""

import json
import pickle
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from lamprey.arms.trained import (
    WEIGHTS_FILE,
    ArmConfig,
    Calibration,
    SelectedArms,
    TrainedArm,
    load_arrays,
)
from lamprey.common.arrays import Array
from lamprey.common.messages import log, warn
from lamprey.common.outputs import whole_folder
from lamprey.corpus.model_inputs import KMER
from lamprey.dorado.requirements import (
    DEFAULT_STRIDE,
    LOWEST_VERSION,
    MODEL,
    output_order,
    refuse_listed_sites,
    refuse_mask,
    site_base,
)
from lamprey.errors import LampreyError
from lamprey.model.verdict import Verdict
from lamprey.reads.level_tables import level_values
from lamprey.settings.calls import ModCodes
from lamprey.settings.chunks import CONTEXT, LevelTable
from lamprey.settings.view import DoradoWindow
from lamprey.version import VERSION

# A module whose one parameter is named 0.
MODULE_SOURCE = """class Module(Module):
  __parameters__ = ["0", ]
  __buffers__ = []
  __annotations__ = []
  __annotations__["0"] = Tensor
"""
PROTOCOL = pickle.PROTO + b"\x02"

CONVOLUTIONS = ("sig_conv1", "sig_conv2", "sig_conv3", "seq_conv1", "seq_conv2", "merge_conv1")
# What torch's batch normalisation adds to a variance.
NORM_EPSILON = 1e-5
LEVELS = "refine_kmer_levels"
# Dorado loads no folder without the first.
CONFIG_FILE, WITHHELD_FILE = "config.toml", "config.withheld.toml"

Tensors = dict[str, Array]
Tables = dict[str, dict[str, object]]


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


@dataclass(frozen=True, eq=False)
class DoradoFolder:
    tables: Tables
    tensors: Tensors

    @classmethod
    def of(cls, chosen: SelectedArms, calibration: Calibration, mod_codes: ModCodes) -> Self:
        """Refuses a model that Dorado cannot run."""
        arm, weight = _sole_arm(chosen)
        config, levels = arm.config, arm.config.spec.levels
        assert levels is not None
        refuse_mask(config.view.mask)
        refuse_listed_sites(config.listed_sites)
        classes = list(config.classes)
        order = output_order(classes, mod_codes, site_base(config.motifs))
        trained, rows = load_arrays(arm.folder / WEIGHTS_FILE), list(map(classes.index, order))
        scale = weight / calibration.temperature
        tensors = _convolutions(trained) | _lstms(trained)
        tensors["fc.weight"] = (scale * trained["output.weight"])[rows]
        tensors["fc.bias"] = (scale * trained["output.bias"] + calibration.bias)[rows]
        tensors[LEVELS] = _levels_of_whole_kmers(levels)
        codes = {name: mod_codes[name] for name in order[1:]}
        return cls(_tables(config, codes, levels.centre), tensors)

    def save(self, path: Path, verdict: Verdict) -> None:
        # Dorado cannot mark its calls as doubtful, so a doubted model gets no loadable config.
        is_doubted = verdict.word in ("confounded", "none") or verdict.odd_samples
        with whole_folder(path, f"{LEVELS}.tensor", is_model=True) as folder:
            config = folder / (WITHHELD_FILE if is_doubted else CONFIG_FILE)
            config.write_text(_toml(self.tables, verdict), "utf-8")
            for name, array in self.tensors.items():
                write_tensor(folder / f"{name}.tensor", array)
        if is_doubted:
            said = f"its evidence is {verdict.in_brief()}, so its config is named {WITHHELD_FILE}"
            warn("withheld_from_dorado", f"Dorado will not load {path}: {said}")
        if lowest := self.tables["lamprey"].get("lowest_dorado_version"):
            log.info("%s needs Dorado %s or later; earlier ones give wrong calls", path, lowest)
        if "," in str(path.absolute()):
            warn("comma", f"Dorado splits a path at commas, so copy {path} to a path without any")


def _sole_arm(chosen: SelectedArms) -> tuple[TrainedArm, float]:
    models = [arm.config.arm.model for arm, _ in chosen.members]
    if models != [MODEL]:
        raise LampreyError(
            f"Dorado cannot run {' with '.join(models)}; select one arm alone, trained with "
            f"--model {MODEL}"
        )
    if not chosen.arms[0].config.spec.like_dorado:
        raise LampreyError(
            "Dorado would cut other chunks than this arm trained on; prepare with --like-dorado"
        )
    return chosen.members[0]


def _convolutions(trained: Tensors) -> Tensors:
    """Returns each convolution with its batch normalisation folded in."""
    tensors = {}
    for name in CONVOLUTIONS:
        scale, shift, mean, variance = (
            trained[f"{name}.1.{part}"].astype(float)
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = scale / np.sqrt(variance + NORM_EPSILON)
        tensors[f"{name}.weight"] = trained[f"{name}.0.weight"] * gain[:, None, None]
        tensors[f"{name}.bias"] = shift - mean * gain
    return tensors


def _lstms(trained: Tensors) -> Tensors:
    """Returns both LSTMs. Dorado reads only the second one's first step, which has no memory."""
    weight, bias = trained["lstm2.gates.weight"], trained["lstm2.gates.bias"]
    return {name: array for name, array in trained.items() if name.startswith("lstm1.")} | {
        "lstm2.weight_ih_l0": weight,
        "lstm2.bias_ih_l0": bias,
        "lstm2.weight_hh_l0": np.zeros_like(weight),
        "lstm2.bias_hh_l0": np.zeros_like(bias),
    }


def _levels_of_whole_kmers(table: LevelTable) -> Array:
    """Gives each of the network's k-mers the level of the table's k-mer that it starts with."""
    if table.k > KMER:
        raise LampreyError(
            f"Dorado takes levels of up to {KMER} bases from this model, and the table has "
            f"{table.k}; use another table, or levels: auto"
        )
    return np.repeat(level_values(table), 4 ** (KMER - table.k))


def _tables(config: ArmConfig, codes: ModCodes, level_centre: int) -> Tables:
    spec, (motif, offset) = config.spec, config.motifs[0]
    window = DoradoWindow.within(config.view.window, spec.molecule)
    needs_stride = spec.molecule == "rna" or window.stride != DEFAULT_STRIDE
    return {
        "general": {"model": "conv_lstm"},
        "model_params": {
            "size": config.arm.network.width,
            "kmer_len": KMER,
            "num_out": len(config.classes),
            "stride": window.stride,
        },
        "modbases": {
            "mod_bases": list(codes.values()),
            **{f"mod_long_names_{at}": "_".join(name.split()) for at, name in enumerate(codes)},
            "motif": motif,
            "motif_offset": offset,
            "chunk_context_0": window.reach,
            "chunk_context_1": window.reach,
            "kmer_context_bases_0": CONTEXT,
            "kmer_context_bases_1": CONTEXT,
            "reverse_signal": spec.molecule == "rna",
            "base_start_justify": spec.justify == "start",
        },
        "refinement": {"refine_do_rough_rescale": 1, "refine_kmer_center_idx": level_centre},
        # For people: Dorado does not check that a model suits the reads.
        "lamprey": {
            "version": VERSION,
            "chemistry": str(config.origin.chemistry),
            "basecallers": config.origin.basecallers,
            **({"lowest_dorado_version": LOWEST_VERSION} if needs_stride else {}),
        },
    }


def _toml(tables: Tables, verdict: Verdict) -> str:
    """Returns the config's text. TOML spells these values as JSON does."""
    tables = tables | {"lamprey": tables["lamprey"] | {"evidence": verdict.in_brief()}}
    lines = []
    for name, table in tables.items():
        pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items())
        lines += [f"[{name}]", *pairs, ""]
    return "\n".join(lines)
