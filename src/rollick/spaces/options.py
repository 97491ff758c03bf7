"""A policy depends on these settings of its environment."""

from dataclasses import dataclass
from typing import Literal

from rollick.errors import Refused
from rollick.settings import Settings, setting
from rollick.spaces.images import ImageLayout
from rollick.spaces.limits import Limits
from rollick.spaces.lists import MOST_ITEMS


@dataclass(frozen=True, kw_only=True)
class SpaceOptions(Settings):
    """These settings say how an observation is read. A layout keeps what it makes of them."""

    observe: tuple[str, ...] | None = setting(
        None, "Use only these leaves of the observation, such as image or arm.0.", fixed=True
    )
    image_layout: ImageLayout = setting(
        "auto", "Where an image has its channels; flat reads it as plain numbers.", fixed=True
    )
    codes: int | None = setting(
        None,
        "Read each entry of a Box of integers as one of this many codes, from 0.",
        least=2,
        most=256,
        fixed=True,
    )
    tables: tuple[str, ...] | None = setting(
        None,
        "Read these Boxes as rows in any order, padded with zeros; a lone one is 'observation'.",
        fixed=True,
    )
    most_items: tuple[int, ...] | None = setting(
        None,
        "Room at the start for a Sequence or Graph, or for each; measured if unset.",
        least=1,
        most=MOST_ITEMS,
        fixed=True,
    )
    greyscale: bool = setting(False, "Turn colour images grey.", fixed=True)
    image_size: tuple[int, ...] | None = setting(
        None,
        "Resize images to this side, or this height and width.",
        least=1,
        most=4096,
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size is not None and len(self.image_size) not in (1, 2):
            raise Refused("--image-size takes one side, or a height and a width.")


@dataclass(frozen=True, kw_only=True)
class PolicyOptions(Settings):
    """A policy's file keeps these settings of what it sees, how it acts and how it is scored."""

    action_repeat: int = setting(
        1, "Hold each action for this many frames; they count as one step.", least=1, fixed=True
    )
    pixels: bool = setting(False, "Observe the rendered frames instead.", fixed=True)
    team_score: Literal["mean", "sum", "max"] = setting(
        "mean", "How the members' returns make a team's score."
    )
    limit: Limits | None = setting(
        None, "Keep the mean episode total of info[NAME] at or under X, as in cost=5.", fixed=True
    )

    @property
    def limits(self) -> dict[str, float]:
        """The limits by name, in the order that costs have everywhere."""
        return {name: float(most) for name, most in self.limit or ()}
