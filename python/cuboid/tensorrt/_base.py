"""What all of the API's objects share."""

from typing import TYPE_CHECKING, Any, TypeVar

_Self = TypeVar("_Self")


def lacking(name: str) -> AttributeError:
    return AttributeError(
        f"cuboid's tensorrt has no {name}; docs/tensorrt-api.md lists what it has, and what to use"
    )


class Scoped:
    """Works in `with`, which does nothing."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *details: object) -> None:
        pass

    def destroy(self) -> None:
        """Its memory goes with its last reference."""


class Closed(Scoped):
    """Takes only the attributes that its class declares, so that no setting passes unheeded."""

    if not TYPE_CHECKING:  # these would hide our own slips from a type checker

        def __getattr__(self, name: str) -> Any:
            raise lacking(f"{type(self).__name__}.{name}")

        def __setattr__(self, name: str, value: Any) -> None:
            if not name.startswith("_") and not hasattr(type(self), name):
                raise lacking(f"{type(self).__name__}.{name}")
            super().__setattr__(name, value)


class Flagged(Closed):
    """Has a mask, with a bit for each member of some enum."""

    flags = 0

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)
