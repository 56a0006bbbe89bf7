import os
from collections.abc import Mapping
from typing import TypedDict, TypeVar

T = TypeVar("T")


class CredentialOptions(TypedDict, total=False):
    token: str | None
    token_file: str | os.PathLike[str] | None
    tls_certificate: str | os.PathLike[str] | None
    tls_key: str | os.PathLike[str] | None
    tls_authority: str | os.PathLike[str] | None


def _set_credential(credentials: object, name: str, value: object) -> None:
    """No error quotes the value, which may be a secret."""
    if name != "token" and isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str):
        raise TypeError(f"the option {name!r} cannot be of type {type(value).__name__}")
    if not value:
        raise ValueError(f"the option {name!r} is empty; pass None to leave it out")
    setattr(credentials, name, value)


def filled(options: T, values: Mapping[str, object]) -> T:
    """Sets the fields of one of the library's option structs. None leaves a field's default."""
    credentials = getattr(options, "_credentials", None)
    credential_names = list(CredentialOptions.__annotations__) if credentials else []
    for name, value in values.items():
        if not hasattr(options, name) and name not in credential_names:
            fields = [field for field in dir(options) if not field.startswith("_")]
            known = ", ".join(fields + credential_names)
            raise TypeError(f"there is no option {name!r}; the options are {known}")
        if value is None:
            continue
        if name in credential_names:
            _set_credential(credentials, name, value)
            continue
        try:
            setattr(options, name, value)
        except TypeError:
            raise TypeError(f"the option {name!r} cannot be {value!r}") from None
    return options
