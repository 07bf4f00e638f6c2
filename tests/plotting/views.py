"""Build a report's view without a browser."""

import json

from streamlr import Regression
from streamlr.cli.sample import FileSample
from streamlr.core.records.conversion import to_batch
from streamlr.plotting.data import PlotData
from streamlr.plotting.report import Report


def build_plot_data(model, events, sample=None, **fields):
    if sample:
        return sample.data(model, events)._replace(**fields)
    return PlotData(model.state, model.points(), model.history(), events, **fields)


def learn_in_batches(x, y, batch_size):
    model, sample, events = Regression(), FileSample(), []
    for start in range(0, len(y), batch_size):
        rows = to_batch(x, y).part(start, start + batch_size)
        events += model.learn_batch(rows)
        sample.add(model, rows)
    return model, sample, events


def get_view(model, events=(), **options):
    """Return the view that a report embeds, without a browser."""
    html = Report(build_plot_data(model, events, **options)).render_html()
    return json.loads(html.partition('id="data">')[2].partition("</script>")[0])


def get_traces(view, figure_key):
    """Return the traces of one figure in `view`, by name."""
    figure = next(figure for figure in view["figures"] if figure["key"] == figure_key)
    return {trace["name"]: trace for trace in figure["data"]}
