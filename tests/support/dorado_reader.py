"""Scores reads with a modified-base model folder, by Dorado's rules for `conv_lstm` models.

It stands in for Dorado, so it imports nothing of lamprey's, and takes no shortcut that lamprey
takes: it rounds to half precision wherever Dorado does, and runs both LSTMs in full.
"""

import io
import pickle
import re
import tomllib
import zipfile
from dataclasses import dataclass

import numpy as np
import pod5
import pysam
from numpy.lib.stride_tricks import sliding_window_view

IUPAC = {"A": "A", "C": "C", "G": "G", "T": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT"}
IUPAC |= {"K": "GT", "M": "AC", "B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT"}
MODULE_LINES = [
    "class Module(Module):",
    '  __parameters__ = ["0", ]',
    "  __buffers__ = []",
    "  __annotations__ = []",
    '  __annotations__["0"] = Tensor',
]


class Module:
    pass


def rebuild_tensor(storage, offset, shape, strides, requires_grad, hooks):
    assert (offset, requires_grad, hooks) == (0, False, {})
    tensor = storage.reshape(shape)
    assert tensor.strides == tuple(4 * stride for stride in strides)
    return tensor


def load_tensor(path):
    with zipfile.ZipFile(path) as archive:
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        (top,) = {name.split("/")[0] for name in archive.namelist()}
        members = {name.removeprefix(f"{top}/"): archive.read(name) for name in archive.namelist()}
    assert members["version"] == b"3\n" and members["constants.pkl"] == pickle.dumps((), 2)
    assert members["code/__torch__.py"].decode().splitlines() == MODULE_LINES

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            return {
                "__torch__ Module": Module,
                "torch._utils _rebuild_tensor_v2": rebuild_tensor,
                "torch FloatStorage": "<f4",
                "collections OrderedDict": dict,
            }[f"{module} {name}"]

        def persistent_load(self, identity):
            word, kind, key, device, count = identity
            values = np.frombuffer(members[f"data/{key}"], kind)
            assert (word, device, count) == ("storage", "cpu", len(values))
            return values

    ((name, tensor),) = vars(Unpickler(io.BytesIO(members["data.pkl"])).load()).items()
    assert name == "0"
    return tensor


def tensor_shapes(size, kmer, classes):
    weights = {
        "sig_conv1": (4, 1, 5),
        "sig_conv2": (16, 4, 5),
        "sig_conv3": (size, 16, 9),
        "seq_conv1": (16, 4 * kmer, 5),
        "seq_conv2": (size, 16, 13),
        "merge_conv1": (size, 2 * size, 5),
        "fc": (classes, size),
    }
    shapes = {"refine_kmer_levels": (4**kmer,)}
    for name, shape in weights.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    for name in ("lstm1.{}_ih_l0", "lstm1.{}_hh_l0", "lstm2.{}_ih_l0", "lstm2.{}_hh_l0"):
        shapes |= {name.format("weight"): (4 * size, size), name.format("bias"): (4 * size,)}
    return shapes


def sigmoid(values):
    return 0.5 + 0.5 * np.tanh(values / 2)


def silu(values):
    return values * sigmoid(values)


@dataclass
class Basecall:
    """A read 5' to 3', but for its signal and bounds, which are in time order."""

    name: str
    sequence: str
    signal: np.ndarray
    bounds: np.ndarray


def basecalls(pod5_path, bam_path):
    with pod5.Reader(pod5_path) as reader:
        picoamps = {str(read.read_id): read.signal_pa for read in reader.reads()}
    with pysam.AlignmentFile(bam_path, check_sq=False) as bam:
        records = [r for r in bam if not (r.is_secondary or r.is_supplementary)]
    for record in records:
        tags = {"pi": record.query_name, "sp": 0, "ts": 0} | dict(record.get_tags())
        whole = picoamps[tags["pi"]][tags["sp"] :]
        called = whole[tags["ts"] : tags.get("ns")]
        # Simulated reads have no such tags, and the rescaling cancels any values.
        shift, scale = tags.get("sm", called.mean()), tags.get("sd", called.std())
        stride, *moves = tags["mv"]
        bounds = np.append(stride * np.flatnonzero(moves), len(called))
        signal = ((called - shift) / scale).astype(np.float16)
        yield Basecall(record.query_name, record.get_forward_sequence(), signal, bounds)


class DoradoModel:
    def __init__(self, folder):
        self.config = tomllib.loads((folder / "config.toml").read_text(encoding="utf-8"))
        self.params, self.mods = self.config["model_params"], self.config["modbases"]
        self.check_config()
        shapes = tensor_shapes(*(self.params[key] for key in ("size", "kmer_len", "num_out")))
        self.tensors = {name: load_tensor(folder / f"{name}.tensor") for name in shapes}
        assert {name: tensor.shape for name, tensor in self.tensors.items()} == shapes

    def check_config(self):
        params, mods, refinement = self.params, self.mods, self.config["refinement"]
        assert self.config["general"]["model"] == "conv_lstm"
        assert 1 <= params["size"] <= 4096 and 1 <= params["stride"] <= 6
        assert params["kmer_len"] == mods["kmer_context_bases_0"] + 1 + mods["kmer_context_bases_1"]
        assert params["kmer_len"] in range(3, 20, 2)
        assert params["num_out"] == 1 + len(mods["mod_bases"]) <= 10
        for at, code in enumerate(mods["mod_bases"]):
            assert re.fullmatch(r"[A-Za-z]|\d+", code) and " " not in mods[f"mod_long_names_{at}"]
        assert mods["motif"][mods["motif_offset"]] in "ACGT"
        assert {type(mods["reverse_signal"]), type(mods["base_start_justify"])} == {bool}
        assert repr(refinement["refine_do_rough_rescale"]) == "1"
        assert 0 <= refinement["refine_kmer_center_idx"] < params["kmer_len"]

    def ml_values(self, read):
        """Each site's ML byte for each modification, by its place in the read from the 5' end."""
        signal, bounds = read.signal, read.bounds
        if self.mods["reverse_signal"]:
            signal, bounds = signal[::-1], len(signal) - bounds[::-1]
        codes = np.array(["ACGT".index(base) for base in read.sequence])
        signal = self.rescaled(signal, bounds, codes)
        pattern = "".join(f"[{IUPAC[letter]}]" for letter in self.mods["motif"])
        matches = re.finditer(f"(?={pattern})", read.sequence)
        sites = [match.start() + self.mods["motif_offset"] for match in matches]
        if not sites:
            return {}
        windows, kmers = zip(*(self.inputs(signal, bounds, codes, at) for at in sites), strict=True)
        probabilities = self.network(np.stack(windows), np.stack(kmers))
        values = np.minimum(255, np.floor(256 * probabilities[:, 1:])).astype(int)
        return dict(zip(sites, values.tolist(), strict=True))

    def rescaled(self, signal, bounds, codes):
        kmer, centre = self.params["kmer_len"], self.config["refinement"]["refine_kmer_center_idx"]
        expected, digits = np.zeros(len(codes), np.float32), 4 ** np.arange(kmer)[::-1]
        for start in range(len(codes) - kmer):
            number = codes[start : start + kmer] @ digits
            expected[start + centre] = self.tensors["refine_kmer_levels"][number]
        bases = np.arange(min(len(codes), 1000))
        if len(codes) > 20:
            bases = bases[10:-10]
        samples = signal[(bounds[bases] + bounds[bases + 1]) // 2].astype(np.float32)
        shares = np.arange(1, 20) / 20
        x, y = (np.quantile(v, shares).astype(np.float32) for v in (samples, expected[bases]))
        slope, intercept = np.polyfit(x, y, 1).astype(np.float32) if np.ptp(x) else (1, 0)
        stretched = (signal.astype(np.float32) * slope).astype(np.float16)
        return (stretched.astype(np.float32) + intercept).astype(np.float16)

    def inputs(self, signal, bounds, codes, site):
        width = self.mods["chunk_context_0"] + self.mods["chunk_context_1"]
        start, end = bounds[site : site + 2]
        focus = start if self.mods["base_start_justify"] else (start + end) // 2
        times = focus - width // 2 + np.arange(width)
        is_inside = (times >= 0) & (times < len(signal))
        window = np.where(is_inside, signal.take(times, mode="clip"), 0).astype(np.float32)
        owners = np.clip(np.searchsorted(bounds, times, "right") - 1, 0, len(codes) - 1)
        kmers = np.zeros((4 * self.params["kmer_len"], width), np.float32)
        for k in range(self.params["kmer_len"]):
            bases = owners - self.mods["kmer_context_bases_0"] + k
            (columns,) = np.nonzero((bases >= 0) & (bases < len(codes)))
            kmers[4 * k + codes[bases[columns]], columns] = 1
        return window[None], kmers

    def network(self, signal, kmers):
        stride = self.params["stride"]
        signal = self.convolve("sig_conv2", self.convolve("sig_conv1", signal))
        signal = self.convolve("sig_conv3", signal, stride)
        kmers = self.convolve("seq_conv2", self.convolve("seq_conv1", kmers), stride)
        steps = self.convolve("merge_conv1", np.concatenate([signal, kmers], 1)).transpose(2, 0, 1)
        steps = silu(self.lstm("lstm1", steps))
        steps = silu(self.lstm("lstm2", steps[::-1]))[::-1]
        logits = steps[-1] @ self.tensors["fc.weight"].T + self.tensors["fc.bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def convolve(self, name, track, stride=1):
        weight, bias = self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"]
        patches = sliding_window_view(track, weight.shape[2], axis=2)[:, :, ::stride]
        return silu(np.einsum("nitk,oik->not", patches, weight, optimize=True) + bias[:, None])

    def lstm(self, name, steps):
        parts = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        of_input, of_state, *biases = (self.tensors[f"{name}.{part}_l0"] for part in parts)
        state = memory = np.zeros_like(steps[0])
        outputs = []
        for step in steps:
            gates = step @ of_input.T + state @ of_state.T + sum(biases)
            admit, forget, cell, emit = np.split(gates, 4, axis=1)
            memory = sigmoid(forget) * memory + sigmoid(admit) * np.tanh(cell)
            state = sigmoid(emit) * np.tanh(memory)
            outputs.append(state)
        return np.stack(outputs)
