"""The report's plots, as SVG. Their text stays text, so the browser's fonts show any name."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from nnunetv2_alkunet.datasets.training_log import Epoch
from nnunetv2_alkunet.evaluation.froc import RATES, Froc
from nnunetv2_alkunet.evaluation.metrics import OVERLAP

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "osD^v"
_COLUMNS = 4
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "alkunet",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
}


@contextmanager
def _panels(count: int, output: io.StringIO, *, columns: int = _COLUMNS, share_y: bool = False) -> Iterator[list[Axes]]:
    """Yield `count` axes, and write their figure to `output` afterwards."""
    columns = min(count, columns)
    rows = -(-count // columns)
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((min(12, 4.2 * columns), 3 * rows), layout="constrained")
        axes = figure.subplots(rows, columns, squeeze=False, sharey=share_y).ravel().tolist()
        for spare in axes[count:]:
            spare.remove()
        yield axes[:count]
        figure.savefig(output, format="svg", dpi=130, metadata={"Date": None, "Creator": None})


def froc_chart(curve: Froc) -> str:
    """With its intervals at the rates that CPM averages."""
    with _panels(1, output := io.StringIO()) as (axis,):
        rates = np.geomspace(RATES[0], RATES[-1], 241)
        axis.plot(rates, 100 * curve.sensitivity_at(rates), color=_COLOURS[0])
        lows, highs = 100 * np.array([(each.low, each.high) for each in curve.sensitivities.values()]).T
        axis.fill_between(RATES, lows, highs, color=_COLOURS[0], alpha=0.15, linewidth=0)
        axis.set_xscale("log", base=2)
        axis.set_xticks(RATES, [f"{rate:g}" for rate in RATES])
        axis.set(xlabel="False findings a scan", ylabel="Sensitivity (%)", ylim=(None, 100.5), title=f"CPM {curve.cpm}")
    return output.getvalue()


def fold_chart(scores: pd.DataFrame) -> str:
    """The paper's Figure 6: each model's mean in each fold."""
    with _panels(len(OVERLAP), output := io.StringIO()) as axes:
        models = list(scores.groupby("model", sort=False))
        shifts = np.linspace(-0.3, 0.3, len(models) + 2)[1:-1]
        for axis, metric in zip(axes, OVERLAP, strict=True):
            lines = []
            for (_, cases), shift, colour, marker in zip(models, shifts, cycle(_COLOURS), cycle(_MARKERS)):
                means = cases.groupby("fold")[metric.key].mean() * metric.scale
                lines += axis.plot(means.index + shift, means, marker, color=colour)
            axis.set(xlabel="Fold", title=metric.title, xticks=means.index)
        axes[0].figure.legend(lines, [_short(name) for name, _ in models], loc="outside right center", frameon=False)
    return output.getvalue()


def volume_chart(scores: pd.DataFrame) -> str:
    """Bland and Altman's plot for each model, with the mean difference and the central 95% of differences."""
    models = list(scores.groupby("model", sort=False))
    means_mm3 = (scores["volume_ref_mm3"] + scores["volume_pred_mm3"]) / 2
    powers = np.log10(means_mm3[means_mm3 > 0])
    decades_mm3 = 10 ** np.floor([powers.min(), powers.max() + 1])
    with _panels(len(models), output := io.StringIO(), share_y=True) as axes:
        for axis, (name, cases), colour in zip(axes, models, cycle(_COLOURS)):
            mean_mm3 = means_mm3[cases.index]
            percent = (100 * cases["volume_error_mm3"] / mean_mm3)[mean_mm3 > 0]
            size, opacity = (8, 0.4) if len(percent) > 100 else (24, 0.8)
            axis.scatter(mean_mm3[mean_mm3 > 0], percent, size, colour, alpha=opacity, linewidths=0, rasterized=True)
            low, high = percent.quantile([0.025, 0.975])
            for level, style in ((low, ":"), (percent.mean(), "-"), (high, ":")):
                axis.axhline(level, color="#222222", linestyle=style, linewidth=1)
            title = f"{_short(name)}\nmean {percent.mean():+.1f}%, from {low:+.0f}% to {high:+.0f}%"
            axis.set(xscale="log", xlim=decades_mm3, xlabel="Mean of both volumes (mm³)", title=title)
            axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
            axis.xaxis.set_minor_formatter(NullFormatter())
        axes[0].set_ylabel("Prediction less reference (%)")
    return output.getvalue()


def training_chart(histories: Mapping[str, Sequence[Sequence[Epoch]]]) -> str:
    """The paper's Figure 5, with a line for each fold of each model."""
    titles = {"train_loss": "Training loss", "val_loss": "Validation loss", "pseudo_dice": "Dice on validation patches"}
    with _panels(len(titles), output := io.StringIO()) as axes:
        for axis, (field, title) in zip(axes, titles.items(), strict=True):
            lines = {}
            for (name, folds), colour in zip(histories.items(), cycle(_COLOURS)):
                for epochs in filter(None, folds):
                    points = np.array([(epoch.number + 1, getattr(epoch, field)) for epoch in epochs])
                    points = points[np.isfinite(points[:, 1])]
                    marker = "." if len(points) < 10 else ""
                    (lines[name],) = axis.plot(*points.T, color=colour, linewidth=1, alpha=0.8, marker=marker)
            axis.set(xlabel="Epoch", title=title)
            axis.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes[0].figure.legend(lines.values(), map(_short, lines), loc="outside right center", frameon=False)
    return output.getvalue()


def _short(name: object) -> str:
    text = str(name)
    return text if len(text) <= 28 else f"{text[:13]}…{text[-14:]}"
