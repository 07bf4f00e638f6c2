"""Base classes of published records and of user-supplied options."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streamlr.errors import InputError


def optional_field(description: str | None = None) -> Any:
    """Return a field that defaults to None, and is then omitted from the JSON."""
    return Field(None, description=description, exclude_if=lambda value: value is None)


def get_defaults(record: type[BaseModel]) -> dict[str, Any]:
    """Return the default of each field that the JSON of `record` always has."""
    return {name: f.default for name, f in record.model_fields.items() if not f.exclude_if}


class Record(BaseModel):
    """An immutable value with the same JSON in Redis, on the command line and over HTTP."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class TableRow(Record, Mapping[str, Any]):
    """A record that is also a flat mapping, so that a list of them converts to a table."""

    def cells(self) -> dict[str, Any]:
        """Return one scalar for each column."""
        names = [*type(self).model_fields, *type(self).model_computed_fields]
        return flatten_fields({name: getattr(self, name) for name in names})

    def __getitem__(self, column: str) -> Any:
        value = self.__dict__.get(column, ...)  # a scalar field needs no flattening
        return value if isinstance(value, str | int | float | None) else self.cells()[column]

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return iter(self.cells())

    def __len__(self) -> int:
        return len(self.cells())


def flatten_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Flatten `fields`: each slope, interval bound and statistic of a nested Fit gets a column."""
    cells: dict[str, Any] = {}
    for name, value in fields.items():
        if name == "slopes":
            cells |= {f"slope_{feature}": slope for feature, slope in (value or {}).items()}
        elif name.endswith("_ci"):
            cells[f"{name}_lower"], cells[f"{name}_upper"] = value or (None, None)
        elif isinstance(value, BaseModel):
            cells |= {f"{name}_{column}": cell for column, cell in flatten_fit(value).items()}
        elif not isinstance(value, list | tuple | dict):
            cells[name] = value
    return cells


def flatten_fit(fit: BaseModel) -> dict[str, Any]:
    """Return the columns that represent `fit` in a table."""
    names = "n", "slope", "slopes", "intercept", "r2"
    return flatten_fields({name: getattr(fit, name) for name in names})


class Options(Record):
    """A record of user-supplied values, which rejects unknown fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Construct from `values`. Raise InputError with a one-line message if they are invalid."""
        try:
            return cls(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            reason = first_error["msg"].removeprefix("Value error, ")
            if first_error["type"] == "extra_forbidden":
                reason = f"no such setting; there are {', '.join(cls.model_fields)}"
            raise InputError(": ".join([*map(str, first_error["loc"][:1]), reason])) from None
