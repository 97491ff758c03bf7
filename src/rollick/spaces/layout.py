"""The rest of rollick handles every kind of action through this one interface."""

from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from gymnasium import spaces

from rollick.core import Actions, Array
from rollick.spaces.structure import Shape

if TYPE_CHECKING:
    from rollick.spaces.mixed import ControlLayout


class Layout(Protocol):
    """A layout converts between the members of an action space and an agent's row of numbers.

    Where a method takes `xp`, that is NumPy or jax.numpy. `batch` is the shape of any leading axes.
    """

    @property
    def spec(self) -> Actions:
        """The actions as an agent sees them."""

    @property
    def mask_size(self) -> int:
        """The number of flags in a mask as the environment gives it."""

    @property
    def takes_mask(self) -> bool:
        return True

    @property
    def controls(self) -> "ControlLayout | None":
        """The layout itself, if it is of one agent's numbers and choices that all apply at once.

        Only such actions can be the columns of a table, or point at the items of a list.
        """
        return None

    @property
    def has_parameters(self) -> bool:
        """Whether an action is a choice together with that choice's own parameters."""
        return False

    @property
    def agent_names(self) -> tuple[str | int, ...]:
        """The names of a team's agents. An environment with one agent has none."""
        return ()

    def fits(self, space: spaces.Space) -> bool:
        """Return True if this is the layout of the space, within any bounds that were given."""

    def decode(self, action: Array, xp: ModuleType = np) -> Any:
        """Return the member of the space for an agent's action, keeping any leading axes."""

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        """Return a member of the space for each row of actions."""
        return [self.decode(row) for row in actions]

    def decode_for_export(self, action: Array, xp: ModuleType) -> object:
        """Return the outputs of an exported model, whose shapes cannot depend on the action."""
        return self.decode(action, xp)

    def encode(self, action: object, batch: Shape = ()) -> np.ndarray:
        """Reverse `decode`. One action may stand for a whole batch."""

    def split_mask(self, flags: Array, xp: ModuleType) -> object:
        """Return a row of `mask_size` flags in the form that `encode_mask` takes."""
        return flags

    def encode_mask(self, mask: object, batch: Shape = (), xp: ModuleType = np) -> Array:
        """Return an environment's mask as one flag for each option of `spec`."""

    def has_a_move(self, mask: Array, xp: ModuleType = np) -> Array:
        """Return True where an encoded mask leaves a legal option in every choice."""

    def encode_mask_with_a_move(
        self, mask: object, batch: Shape = (), xp: ModuleType = np
    ) -> Array:
        """Encode a mask, and allow every option of a choice, or of an agent, that has none."""
        flags = self.encode_mask(mask, batch, xp)
        return flags | ~self.has_a_move(flags, xp)[..., None]
