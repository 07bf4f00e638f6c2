"""The compiled code. Its entry points are in `learning`, `queries` and `mutation`.

A regression is passed as its `header`, the struct at the start of its buffer (see `layout`). A
position is an observation's number minus 1, and a range of positions excludes `stop`.
"""
