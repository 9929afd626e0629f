"""Matplotlib pictures as inline SVG images."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.collections import Collection, QuadMesh
from matplotlib.figure import Figure

WIDTH = 9.4  # inches, across the page
_MANY = 2000  # shapes; more are drawn as pixels, to keep the page light
_LOOK = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a93a0",
    "xtick.color": "#56606d",
    "ytick.color": "#56606d",
    "svg.fonttype": "none",
    "svg.hashsalt": "pdn",  # the same results give the same page
}


def picture(draw: Callable[[Figure], Any], about: str, height: float, share: float = 1) -> Markup:
    """Return an `<img>` that is `height` inches high and takes a `share` of the page's width."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the letters
        figure, text = Figure(figsize=(WIDTH * share, height), layout="constrained"), io.StringIO()
        draw(figure)
        for shapes in figure.findobj(Collection):
            dense = isinstance(shapes, QuadMesh) or len(shapes.get_paths()) > _MANY
            shapes.set_rasterized(dense or len(shapes.get_offsets()) > _MANY)  # type: ignore[arg-type]
        figure.savefig(text, format="svg", dpi=192, metadata={"Date": None, "Creator": None})
    svg = text.getvalue().replace("'DejaVu Sans'", "system-ui")
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return Markup('<img alt="{}" src="{}">').format(about, source)
