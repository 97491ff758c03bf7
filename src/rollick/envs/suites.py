"""The outside suites of environments. A new one is an entry here, and any adapter that it needs."""

import importlib
import importlib.util
import pkgutil
import re
from dataclasses import dataclass, field

from rollick.envs.adapters.base import Adapter
from rollick.errors import Refused, missing_extra


@dataclass(frozen=True)
class Suite:
    names: str | None = None  # a pattern for the start of the names that it claims
    modules: tuple[str, ...] = ()  # where the code of its environments is
    adapter: str | None = None  # module:Class, in envs/adapters
    package: str | None = None  # imported before one of its names is looked up
    extra: str | None = None  # of rollick's, which installs that package
    harmless: bool = False  # to open many times over
    renders_on_request: bool = True  # it takes render_mode, if its signature seems to
    defaults: dict[str, object] = field(default_factory=dict)  # settings, under any preset

    @property
    def adapter_class(self) -> type[Adapter]:
        if self.adapter is None:
            return Adapter
        return pkgutil.resolve_name(f"{__package__}.adapters.{self.adapter}")

    @property
    def is_installed(self) -> bool:
        return self.package is None or importlib.util.find_spec(self.package) is not None

    def missing(self, name: str) -> Refused:
        if self.extra:
            return missing_extra(name, self.extra)
        return Refused(f"{name} needs a package. Install it with: pip install {self.package}")

    def find(self, name: str) -> object:
        """Find the recipe for one of its names, or None if Gymnasium's registry now has it."""
        if not self.is_installed:
            raise self.missing(name)
        adapter = self.adapter_class
        if self.package:
            importlib.import_module(self.package)
        return adapter.find(name)


SIMULATOR = "simulators:SimulatorAdapter"


def _of_games(name: str, package: str, adapter: str, modules: tuple[str, ...] = ()) -> Suite:
    return Suite(name, modules, adapter, package, "games", harmless=True, renders_on_request=False)


def _in_jax(name: str, package: str, adapter: str) -> Suite:
    return Suite(f"(?i:{name}/)", (package,), adapter, package, name, renders_on_request=False)


SUITES = (
    _in_jax("gymnax", "gymnax", "gymnax:GymnaxAdapter"),
    _in_jax("jumanji", "jumanji", "jumanji:JumanjiAdapter"),
    _in_jax("jaxmarl", "jaxmarl", "jaxmarl:JaxMarlAdapter"),
    _in_jax("brax", "brax", "brax:BraxAdapter"),
    _in_jax("playground", "mujoco_playground", "playground:PlaygroundAdapter"),
    Suite("(?i:envpool/)", (), "envpool:EnvPoolAdapter", "envpool", "envpool", False, False),
    Suite(
        "dm_control/", adapter="dm_control:ControlAdapter", package="dm_control", extra="dm-control"
    ),
    Suite("(?i:unity:)", (), SIMULATOR, "grpc", "unity", renders_on_request=False),
    Suite("(?i:torcs:)", adapter=SIMULATOR, renders_on_request=False),
    Suite(
        "(?i:ALE/|[^:]*NoFrameskip-v)", ("ale_py",), "atari:AtariAdapter", "ale_py", "atari", True
    ),
    Suite("(?i:minatar/)", ("minatar",), "minatar:MinAtarAdapter", "minatar", harmless=True),
    Suite("MiniGrid-|BabyAI-", ("minigrid",), package="minigrid", harmless=True),
    Suite(
        "Fetch(Reach|Push|Slide|Pick)|Hand(Reach|Manipulate)|Adroit|(Point|Ant)Maze_",
        package="gymnasium_robotics",
    ),
    Suite(r"mpe/|mpe2\.", ("mpe2",), package="mpe2", extra="multiagent", harmless=True),
    Suite(modules=("gymnasium.envs.mujoco",), extra="mujoco", harmless=True),
    Suite(modules=("gymnasium.envs.box2d",), extra="box2d", harmless=True),
    Suite(modules=("gymnasium.envs",), harmless=True),
    Suite(modules=("pettingzoo.classic",), harmless=True),
    _of_games("pgx/", "pgx", "pgx:PgxAdapter"),
    _of_games("open_spiel/", "pyspiel", "open_spiel:OpenSpielAdapter", ("pyspiel",)),
    Suite(modules=("slimevolleygym",), harmless=True),
    Suite("rollick/", ("rollick.tasks",), harmless=True),
    # These two pair a vector with a count of ticks that can leave its declared range.
    Suite(modules=("gym_platform",), defaults={"observe": ("0",), "max_episode_steps": 200}),
    Suite(modules=("gym_goal",), defaults={"observe": ("0",)}),
    # It declares a Tuple, but reads a vector.
    Suite(modules=("gym_soccer",), defaults={"flat_actions": True}),
)


def find_by_name(name: str) -> Suite | None:
    return next((x for x in SUITES if x.names and re.match(x.names, name)), None)


def find_by_module(origin: str) -> Suite | None:
    """Find the suite that owns the code at `module` or `module:name`."""
    module = f"{origin.partition(':')[0]}."
    return next((x for x in SUITES for own in x.modules if module.startswith(f"{own}.")), None)


def convert(made: object) -> object:
    """Give an object of a suite with an interface of its own one that rollick knows."""
    return _adapter_for(made).convert(made)


def as_recipe(given: object) -> object:
    """Put what a user gave in the form from which its suite makes environments."""
    return _adapter_for(given).as_recipe(given)


def _adapter_for(made: object) -> type[Adapter]:
    # gymnax makes a pair: an environment and its parameters.
    env = made[0] if isinstance(made, tuple) and made else made
    suite = next(
        filter(None, (find_by_module(kind.__module__) for kind in type(env).__mro__)), None
    )
    if suite:
        return suite.adapter_class
    # Users of the JAX suites write wrappers that share no class with the suite.
    inner = getattr(env, "__dict__", {}).get("_env") if hasattr(type(env), "__getattr__") else None
    return Adapter if inner is None else _adapter_for(inner)
