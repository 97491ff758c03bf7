"""The DeepMind Control Suite, which Shimmy registers with Gymnasium."""

import importlib

from rollick.envs.adapters.base import Adapter
from rollick.errors import missing_extra


class ControlAdapter(Adapter):
    @staticmethod
    def find(name: str) -> None:
        try:
            importlib.import_module("shimmy")
        except ImportError:
            raise missing_extra(name, "dm-control") from None
