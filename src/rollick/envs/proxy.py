"""A stand-in for an environment, which changes a few of its methods and hides nothing."""

from typing import Any


class Proxy:
    """Unlike a Gymnasium wrapper, it suits an environment of any kind, and `isinstance` sees it."""

    inner: Any  # an environment of any library, whose attributes are all passed on

    def __init__(self, inner: object, **own: object) -> None:
        vars(self).update(own, inner=inner)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.inner.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self.inner, name, value)

    def __repr__(self) -> str:
        return str(self.inner)
