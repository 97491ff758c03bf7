"""What a trained policy remembers of its table, so that another log is read in the same terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollick.datasets.columns import Columns, Header
from rollick.errors import Refused, nearest
from rollick.spaces.actions import ActionLeaf
from rollick.spaces.names import find_names, is_numbered, match_names


@dataclass(frozen=True)
class Remembered:
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by role
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column
    # Those of a policy that is to go on learning, and must keep its actions as they are.
    actions: Sequence[ActionLeaf] = ()

    @staticmethod
    def of(about: Mapping[str, Any], actions: Sequence[ActionLeaf] = ()) -> "Remembered":
        return Remembered(about.get("columns", {}), about.get("words", {}), actions)

    def wanted(self, columns: Columns) -> Columns:
        """Return the columns that were given, and the policy's own for the other roles."""
        return Columns.of({**self.columns, **columns.given})

    def found_in(self, columns: Columns, names: Sequence[str]) -> Columns:
        """Return `wanted`, but for the roles whose columns this table does not have."""
        header = Header(names)
        own = {role: x for role, x in self.columns.items() if header.likeness(x) == len(x)}
        return Columns.of({**own, **columns.given})

    def order_of(
        self, role: str, names: Sequence[str], is_named: bool, label: str
    ) -> Sequence[int]:
        """Return which of a table's columns stands for each of the policy's."""
        if not (own := self.columns.get(role)):
            return range(len(names))
        order, found = match_names(tuple(own), tuple(names)), find_names(own, names)
        has_no_names = all(map(is_numbered, names))
        if order is None or (None in found and not (is_named or has_no_names)):
            lacked = own[found.index(None)] if None in found else None
            fault = f"no column {lacked}.{nearest(lacked, names)}" if lacked else "more than those."
            raise Refused(
                f"The policy's {role} is {', '.join(own[:40])}, and that of {label} has {fault} If "
                f"they have other names there, give --columns {role}= one for each, in that order."
            )
        return order

    def words_of(self, role: str, names: Sequence[str], index: int) -> Sequence[str] | None:
        """Return the policy's words for one of a role's columns, once those are in its order."""
        return self.words.get(self.columns.get(role, names)[index])
