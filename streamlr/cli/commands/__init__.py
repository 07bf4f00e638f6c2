"""The commands. `run_NAME` implements NAME, and its docstring is that command's help."""
