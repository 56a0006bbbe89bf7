from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")


def filled(options: T, values: Mapping[str, object]) -> T:
    """Sets the fields of one of the library's option structs. None leaves a field's default."""
    for name, value in values.items():
        if not hasattr(options, name):
            known = ", ".join(field for field in dir(options) if not field.startswith("_"))
            raise TypeError(f"there is no option {name!r}; the options are {known}")
        if value is None:
            continue
        try:
            setattr(options, name, value)
        except TypeError:
            raise TypeError(f"the option {name!r} cannot be {value!r}") from None
    return options
