"""Scores each observation against the default prediction, before it is learned.

`errors` records each error and its scale. `anomalies` reports episodes of extreme errors, unless
their `precedents` show them to be typical. `baseline` compares the stream with a frozen line.
"""
