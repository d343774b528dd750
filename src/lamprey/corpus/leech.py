"""Reads leech's `.npz` corpora."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lamprey.arrays import Array, offsets_of
from lamprey.corpus.chunks import Chunks
from lamprey.corpus.columns import coded_text, numbers, texts
from lamprey.corpus.manifest import Manifest
from lamprey.errors import LampreyError
from lamprey.extension import native
from lamprey.reads.level_tables import base_codes
from lamprey.settings.chunks import KMER_FLANK, UNKNOWN_BASE, ChunkSpec
from lamprey.settings.reads import Sites

CONFIG_FILE = "prepare_config.json"
PICKLED_MAPS = "seq_to_sig_maps"
NORMALISATIONS = {"pa_scaling": "pa"}

Members = dict[str, Array]


def read_npz(path: Path) -> tuple[Chunks, pa.Table, Manifest]:
    if not (path.parent / CONFIG_FILE).is_file():
        raise LampreyError(f"{path}: no {CONFIG_FILE} beside it; copy that file here too")
    try:
        members = _load(path)
        config = json.loads((path.parent / CONFIG_FILE).read_bytes())
        sites = Sites(motif=config["motif"], offset=config["motif"] and config["motif_offset"])
        manifest = Manifest(spec=_spec(config, members), motifs=sites.motifs)
        return _chunks(members, manifest.spec), _table(members, config, path), manifest
    except (KeyError, ValueError, TypeError, IndexError, EOFError, zipfile.BadZipFile) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise LampreyError(
            f"{path}: not a whole leech corpus ({cause}); prepare it again"
        ) from None


def _load(path: Path) -> Members:
    with np.load(path, allow_pickle=False) as archive:
        if PICKLED_MAPS in archive and "seq_to_sig_values" not in archive:
            raise LampreyError(
                f"{path}: its maps are the pickled member {PICKLED_MAPS}, which is never loaded "
                "because a pickle can run code; if you trust the file, load it with numpy and "
                "re-save the maps end to end as seq_to_sig_values, with seq_to_sig_offsets"
            )
        return {name: archive[name] for name in archive if name != PICKLED_MAPS}


def _spec(config: dict[str, Any], members: Members) -> ChunkSpec:
    before = -int(members["feature_starts"][0]) if "feature_starts" in members else KMER_FLANK
    focus, samples = config["signal_context"][0], members["signals_flat"].shape[1]
    return ChunkSpec(
        cut_by="leech",
        molecule="rna" if config["reverse_signal"] else "dna",
        anchor=config["anchor"],
        justify={"center": "middle"}.get(config["base_justify"], config["base_justify"]),
        window=(focus, samples - focus),
        window_bases=config.get("signal_context_bases"),
        feature_bases=(before, members["features_flat"].shape[2] - 1 - before),
        channels=config["feature_channels"],
        signal_residual="signal_residuals_flat" in members,
        normalisation=NORMALISATIONS.get(config["signal_norm"], config["signal_norm"]),
        pa_shift=config.get("pa_mean") or 0.0,
        pa_scale=config.get("pa_stdev") or 1.0,
        refine=config["refine_signal_map"],
    )


def _letters(values: Array) -> tuple[Array, Array]:
    """Base codes, padded to the longest text, and each text's length."""
    letters = np.ascontiguousarray(values.astype("S"))
    return base_codes(letters.view(np.uint8).reshape(len(values), -1)), np.strings.str_len(letters)


def _chunks(members: Members, spec: ChunkSpec) -> Chunks:
    count = len(members["signals_flat"])
    layers = [
        members[name] for name in ("signals_flat", "signal_residuals_flat") if name in members
    ]
    kmers = np.pad(
        _letters(members["sequences"])[0],
        ((0, 0), (KMER_FLANK,) * 2),
        "constant",
        constant_values=UNKNOWN_BASE,
    )
    middle = kmers.shape[1] // 2
    offsets = members.get("seq_to_sig_offsets", np.zeros(count + 1)).astype(np.int64)
    bounds = members.get("seq_to_sig_values", np.zeros(0)).clip(0, sum(spec.window))
    context, lengths = _letters(members.get("sequences_with_kmer_context", np.full(count, "")))
    lengths = np.where(np.diff(offsets) > 0, lengths, 0)
    context = context[np.arange(context.shape[1]) < lengths[:, None]]
    kmer = np.ascontiguousarray(kmers[:, middle - KMER_FLANK : middle + KMER_FLANK + 1])
    focus_sample = members.get("focus_signal_pos", np.full(count, spec.window[0]))
    focus_base = _focus_bases(bounds, offsets, focus_sample - (spec.justify == "end"))
    return Chunks(
        signal=np.stack(layers, axis=1).astype(np.float16),
        features=np.ascontiguousarray(members["features_flat"], np.float32),
        kmer=kmer,
        focus=np.stack([focus_base, focus_sample], axis=1).astype(np.uint32),
        map_values=bounds.astype(np.uint16),
        map_offsets=offsets,
        context_values=context,
        context_offsets=offsets_of(lengths),
    )


def _focus_bases(bounds: Array, offsets: Array, sample: Array) -> Array:
    """The base of each map that owns the given sample."""
    lengths = np.diff(offsets)
    reached = offsets_of(bounds <= np.repeat(sample, lengths))
    return np.minimum(np.diff(reached[offsets]) - 1, lengths - 2).clip(0)


def _table(members: Members, config: dict[str, Any], path: Path) -> pa.Table:
    count = len(members["signals_flat"])

    def category(name: str, default: str) -> pa.Array:
        values = members.get(name, np.full(count, "")).astype(str)
        names, codes = np.unique(np.where(values == "", default, values), return_inverse=True)
        return coded_text(codes, names.tolist())

    names = members["read_ids"].astype(str).tolist()
    keys = numbers(native.read_keys(names))
    sample = path.resolve().parent.name + ("" if path.stem == "all" else f"/{path.stem}")
    return pa.table(
        {
            "sample": coded_text(np.zeros(count), [sample]),
            "label": category("labels", config.get("label") or ""),
            "run": category("run_ids", ""),
            "read_id": texts(names),
            "read_key": keys,
            "parent_key": keys,
            "reference": category("reference_names", ""),
            # leech stores neither the position on the reference nor the strand.
            "position": numbers(np.full(count, -1)),
            "strand": coded_text(np.zeros(count), ["."]),
        }
    )
