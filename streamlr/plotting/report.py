"""Render the dashboard's view of a fit as self-contained HTML, for a file or a notebook."""

import html
import re
import time
from importlib.metadata import distribution
from os import PathLike
from pathlib import Path
from string import Template

from pydantic_core import to_json

from streamlr.core.formatting.fits import FitFormatter
from streamlr.core.formatting.status import describe_counts
from streamlr.core.formatting.times import format_date
from streamlr.plotting import queries
from streamlr.plotting.data import PlotData
from streamlr.plotting.view import build_view
from streamlr.plotting.widgets import Json

_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>$title</title>
<link rel="icon" href="data:,">
<style>$style</style>
<main class="report">
<header class="heading"><div><h1 dir="auto">$title</h1><p class="muted">$summary</p></div></header>
<div id="view"></div>
</main>
<script type="application/json" id="data">$view</script>
<script>$plotly</script>
<script type="module">$script
new View(document.getElementById("view")).show(JSON.parse(document.getElementById("data").text));
const resize = () => frameElement?.style.setProperty("height", `$${document.body.offsetHeight}px`);
new ResizeObserver(resize).observe(document.body);
</script>
</html>
""")
_MODULES = "dom.js", "range-selection.js", "ticks.js", "panel.js", "view.js"  # in import order
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))


class Report:
    """The figures that `plot` returns. A notebook displays a Report when it is a cell's value.

    Args:
        data: The State, points, history and events to draw.
        title: The heading. By default it is the model's name, or else the name of y.

    Examples:
        >>> from streamlr import Regression
        >>> model = Regression()
        >>> _ = model.learn([1, 2, 3], [5, 7, 9])
        >>> model.plot()
        <figures of y = 2 × x + 3: show them in a notebook, or .save('plot.html')>
    """

    def __init__(self, data: PlotData, title: str | None = None) -> None:
        self.data = data
        self._title = title or data.state.model or FitFormatter.from_state(data.state).y_name

    def save(self, path: str | PathLike[str]) -> None:
        """Write the figures as one HTML file that loads nothing from the network.

        Args:
            path: The file to create or overwrite.

        Raises:
            OSError: If `path` cannot be written.

        Examples:
            >>> from tempfile import TemporaryDirectory
            >>> from streamlr import Regression
            >>> with TemporaryDirectory() as directory:
            ...     Regression().plot().save(f"{directory}/plot.html")
        """
        Path(path).write_text(self.render_html(), "utf-8")

    def render_html(self) -> str:
        """Return the page that `save` writes.

        Examples:
            >>> from streamlr import Regression
            >>> "<title>" in Regression().plot().render_html()
            True
        """
        state = self.data.state
        summary = describe_counts(state)
        if state.updated_at:
            summary.append(f"as of {format_date(state.updated_at)}")
        view = to_json(_build_report_view(self.data), inf_nan_mode="null").decode()
        return _PAGE.substitute(
            title=html.escape(self._title),
            summary=" · ".join(summary),
            view=view.replace("<", r"\u003c"),  # so that no text in it can end its script element
            style=(_STATIC_DIRECTORY / "style.css").read_text("utf-8"),
            script=_bundle_modules(),
            plotly=_PLOTLY.read_text("utf-8"),
        )

    def _repr_html_(self) -> str:
        """Render in an iframe, which isolates the notebook's styles from the report's."""
        page = self.render_html().replace("&", "&amp;").replace('"', "&quot;")
        style = "width: 100%; height: 1200px; border: 0"
        return f'<iframe title="streamlr" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        equation = FitFormatter.from_state(self.data.state).format_equation()
        return f"<figures of {equation}: show them in a notebook, or .save('plot.html')>"


def _bundle_modules() -> str:
    """Concatenate the view's modules, since a single file has nothing to import from."""
    source = "".join((_STATIC_DIRECTORY / name).read_text("utf-8") for name in _MODULES)
    return re.sub(r"(?m)^import [^;]*;", "", source)


def _build_report_view(data: PlotData) -> Json:
    """Build the view of `data`. A report has no inputs, so its only query is the threshold."""
    formatter = FitFormatter.from_state(data.state)
    result = queries.run_query(queries.solve_for_x, formatter, {})
    view = build_view(formatter, data, [result.marker] if result.marker else [])
    if (result.value or result.caption) and not data.state.settings.features:
        text = f"{result.value}. {result.caption}" if result.value else result.caption
        if (
            formatter.x_is_time
        ):  # the result says "in 3 days", and the report may be read much later
            text += f" Written {format_date(time.time())}."
        view["notices"].insert(0, {"severity": "quiet", "text": text})
    return view
