"""What a trained policy remembers of its table, so that another log is read in the same terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rollick.datasets.columns import FIRST_MARKS, MARKS, ROLES, Columns, Header
from rollick.datasets.dataset import ONE_STEP_ROWS
from rollick.errors import Refused, nearest
from rollick.spaces.actions import ActionLeaf
from rollick.spaces.names import find_names, is_numbered, match_names


@dataclass(frozen=True)
class Remembered:
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by role
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by column
    # Those of a policy that is to go on learning, and must keep its actions as they are.
    actions: Sequence[ActionLeaf] = ()
    is_resumed: bool = False  # its own table is read again, and must give the same episodes
    is_one_step: bool = False  # each row of its log was a decision by itself

    @staticmethod
    def of(about: Mapping[str, Any], actions: Sequence[ActionLeaf] = ()) -> "Remembered":
        columns, words = about.get("columns", {}), about.get("words", {})
        return Remembered(columns, words, actions, is_one_step=ONE_STEP_ROWS in about)

    @property
    def is_from_first_release(self) -> bool:
        """Return True for a resumed run that began before policies remembered their columns."""
        return self.is_resumed and not self.columns

    def usual_names(self, role: str) -> Sequence[str]:
        """Return the names that a role's column is looked for under, if none is given."""
        if not self.is_resumed or role not in (*MARKS, "probability") or role in self.columns:
            return ROLES[role]
        return FIRST_MARKS.get(role, ()) if self.is_from_first_release else ()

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
