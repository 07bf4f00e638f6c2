"""Converts the settings and the State of format 1. It is imported only when one is read."""

import json
from typing import TYPE_CHECKING, Any

from streamlr.core.records.fit import Fit, Margins
lazy from streamlr.core.records import settings

if TYPE_CHECKING:
    from streamlr.core.records.results import State

_DEFAULT_WINDOW = 1000


def upgrade_settings(stored: Any) -> Any:
    """Return the JSON value `stored` with `windowed` added, if it is settings of format 1.

    Format 1 filled in `default_fit`: `recent` if a window was given, and `all` otherwise.
    """
    if not isinstance(stored, dict) or "windowed" in stored or "default_fit" not in stored:
        return stored
    spans = {name: stored.get(name) for name in ("window", "half_life")}
    stored = stored | {k: v.lower() for k, v in spans.items() if isinstance(v, str)}  # 6M was 6m
    fit = stored["default_fit"]
    windowed = fit == "recent" or stored.get("window") != _DEFAULT_WINDOW
    is_explicit = fit != ("recent" if windowed else "all")
    return stored | {"windowed": windowed, "default_fit": fit if is_explicit else "current"}


def load_state[S: State](cls: type[S], stored: bytes) -> S:
    """Parse the JSON `stored`. Its default fit serves as `current` until a worker republishes."""
    fields = json.loads(stored)
    if isinstance(fields, dict):
        fields["settings"] = settings.upgrade_settings(fields.get("settings"))
    state = cls.model_validate(fields, extra="ignore")
    overall = _add_margins(Fit(**{name: getattr(state, name) for name in Fit.model_fields}))
    recent = _add_margins(state.recent)
    current = recent if state.settings.windowed else overall
    return state.model_copy(update=dict(overall) | {"recent": recent, "current": current})


def _add_margins(fit: Fit) -> Fit:
    """Return `fit` with the `margins` of its textbook intervals."""
    if fit.residual_sd is None or fit.slope_se is None:
        return fit
    level_se = 0.0 if fit.through_origin else fit.residual_sd / fit.weight**0.5
    margins = Margins(dof=fit.dof, level_se=level_se, slope_factor=[[fit.slope_se]])
    noise_sd = fit.residual_sd * (fit.n / fit.weight) ** 0.5
    return fit.model_copy(update={"margins": margins, "noise_sd": noise_sd})
