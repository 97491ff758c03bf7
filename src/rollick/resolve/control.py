"""What stands between the agent's action and the environment, as a run's settings ask for it."""

from rollick.config.config import RunSettings
from rollick.networks.actuator import Actuator
from rollick.spaces.codec import SpaceCodec


def actuator_for(settings: RunSettings, codec: SpaceCodec) -> Actuator | None:
    return Actuator(codec.actions.spec) if settings.env.past_actions else None
