"""The picture of an inspection."""

import io
import warnings
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autoeval.runtime.progress import printable
from data_schemas.lens import Inspection, Reading

_COLOURS = {"chosen": "#1b6ca8", "rejected": "#d1495b", "attn": "#00798c", "mlp": "#edae49"}
_MOST_LABELS = 70


def inspection_picture(result: Inspection) -> bytes:
    """A PNG of the readings by token, by layer and by block."""
    readings, figure = result.readings, Figure(figsize=(13, 12), layout="constrained")
    axes = figure.subplot_mosaic([["chosen"] * 3, ["rejected"] * 3, ["layers", "shares", "patch"]])
    for side in ("chosen", "rejected"):
        tokens, layers = readings[f"tokens {side}"], readings[f"layers {side}"]
        step = ceil(len(tokens.values) / _MOST_LABELS)
        axes[side].plot(tokens.values, ".-", color=_COLOURS[side])
        labels = [printable(label) for label in tokens.labels[::step]]
        axes[side].set_xticks(
            range(0, len(tokens.values), step), labels, rotation=90, fontsize=8, parse_math=False
        )
        _title(axes[side], f"Along the {side} answer, ending at {result.rewards[side]:.3f}", tokens)
        axes["layers"].plot(
            range(-1, len(layers.values) - 1), layers.values, ".-", color=_COLOURS[side], label=side
        )
    axes["rejected"].sharey(axes["chosen"])
    _title(axes["layers"], f"By layer: half the gap by {readings['depth'].labels[0]}", layers)

    ours, theirs = readings["attribution chosen"], readings["attribution rejected"]
    _blocks(axes["shares"], ours.labels, np.subtract(ours.values, theirs.values).tolist())
    _title(axes["shares"], "Attribution", ours, "chosen less rejected")
    _blocks(axes["patch"], readings["patching"].labels, readings["patching"].values)
    _title(axes["patch"], "Patching", readings["patching"], "fall in the chosen answer's reward")
    for name in ("layers", "shares", "patch"):
        axes[name].set_xlabel("layer")
        axes[name].xaxis.set_major_locator(MaxNLocator(integer=True))
        axes[name].legend(frameon=False)
    return picture_bytes(figure, "png", dpi=100)


def picture_bytes(figure: Figure, form: str, dpi: int) -> bytes:
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a script that the font lacks shows as boxes
        figure.savefig(picture, format=form, dpi=dpi)
    return picture.getvalue()


def _blocks(axes: Axes, sites: list[str], values: list[float]) -> None:
    for kind, offset in (("attn", -0.2), ("mlp", 0.2)):
        heights = [
            value for site, value in zip(sites, values, strict=True) if site.startswith(kind)
        ]
        axes.bar(np.arange(len(heights)) + offset, heights, 0.4, color=_COLOURS[kind], label=kind)


def _title(axes: Axes, text: str, reading: Reading, unit: str = "reward") -> None:
    axes.set_title(f"{text}\n({reading.trust}; gauge: {reading.gauge})", loc="left", fontsize=11)
    axes.set_ylabel(unit)
    axes.spines[["top", "right"]].set_visible(False)
