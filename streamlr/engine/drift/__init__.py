"""The drift monitor: detect → classify → apply → emit.

>>> import numpy as np
>>> from streamlr import Regression
>>> x, noise = np.random.default_rng(0).normal(size=(2, 2000))
>>> y = 3 * x + noise + 3 * (np.arange(2000) >= 1500)
>>> event = Regression().learn(x, y)[0]
>>> event.cause, event.since, event.major
('level', 1501, True)

It watches y less the forecaster's profiles, so a cycle that is predicted is not a change. A
*regime* is the observations since the last change. `monitor` schedules the steps:

| Step | Modules |
|---|---|
| detect | `reference` models the regime, `cusum` alarms, `scan` and `splits` locate changes |
| classify | `classification` names the cause and decides whether a change is major |
| apply | `changes` moves `current` and starts the next regime |
| emit | `engine.events` builds the Event, in Python |

`floor` watches the window's R². `residuals` has the robust statistics that the steps share.
"""
