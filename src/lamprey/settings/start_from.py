"""What `start_from` must name."""

from pathlib import Path

from lamprey.errors import LampreyError


def require_network_folder(path: Path) -> None:
    """Refuses anything but a trained network's folder. One that is not there yet passes."""
    if any(path.glob("weights.*")) or not (path.exists() or path.suffix == ".onnx"):
        return
    found = "a folder without a network's weights" if path.is_dir() else "a file"
    raise LampreyError(
        f"start_from names {path}, {found}; give the folder of a trained network, "
        "such as results/models/all/arms/cnn"
    )
