"""Matplotlib pictures as SVG images inside the page, in its light and its dark colours."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.collections import Collection, QuadMesh
from matplotlib.figure import Figure

from pdn.plots import style

WIDTH = 9.4  # inches, across the page
HALF, THIRD = 0.45, 0.35  # of the page; such a picture can still be read on a phone
_MANY = 2000  # shapes; more are drawn as pixels, to keep the page light
_LOOK = style.LOOK | {
    "savefig.transparent": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "pdn",  # the same results give the same page
}
# The colours that would be lost on a dark page, and what they become there.
_DARK = {
    style.INK: "#e3e8ee",
    style.SOFT: "#a3aebb",
    style.DROOP.lower(): "#4aa8e8",
    "#000000": "#e3e8ee",
    "#404040": "#c9d1da",
    "#ffffff": "#12171e",
}


def picture(draw: Callable[[Figure], Any], about: str, height: float, share: float = 1) -> Markup:
    """Return an image that is `height` inches high and takes a `share` of the page's width."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the letters
        figure, text = Figure(figsize=(WIDTH * share, height)), io.StringIO()
        figure.set_layout_engine("constrained", compress=share <= HALF)  # keeps a map's labels in
        draw(figure)
        for shapes in figure.findobj(Collection):
            dense = isinstance(shapes, QuadMesh) or len(shapes.get_paths()) > _MANY
            shapes.set_rasterized(dense or len(shapes.get_offsets()) > _MANY)  # type: ignore[arg-type]
        figure.savefig(text, format="svg", dpi=192, metadata={"Date": None, "Creator": None})
    svg = _themed(text.getvalue().replace("'DejaVu Sans'", "system-ui"))
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    size = "wide" if share > HALF else "half"
    return Markup('<figure class="{}"><img alt="{}" src="{}"></figure>').format(size, about, source)


def _themed(svg: str) -> str:
    """Make each of those colours a CSS variable, which the image itself sets for a dark page."""
    colours = "|".join(_DARK)
    svg = re.sub(f'(?<=[" ])(fill|stroke): (#(?:{colours.replace("#", "")}))', _variable, svg)
    dark = "".join(f"--c{light[1:]}:{own};" for light, own in _DARK.items())
    rule = f"@media (prefers-color-scheme:dark){{:root{{color-scheme:dark;{dark}}}}}"
    return svg.replace("</style>", f"{rule}</style>", 1)


def _variable(match: re.Match[str]) -> str:
    return f"{match[1]}: var(--c{match[2][1:]}, {match[2]})"
