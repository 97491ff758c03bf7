"""This command serves a policy over HTTP."""

import functools
import importlib.util
from pathlib import Path

from rollick.cli.flags import Flags, Parser
from rollick.cli.shared import POLICY_FLAGS, add_policy_flags, load_policy
from rollick.errors import Refused, flag, missing_extra
from rollick.evaluation.script import names_a_script
from rollick.serving.options import ServeOptions
from rollick.settings import settings_of

LIBRARIES = "httptools", "orjson", "starlette", "uvicorn"
LEARNING_FLAGS = "algorithm", "steps", "config", "out", "background"


def run_serve(words: list[str]) -> None:
    parser = Parser(
        "serve", "RUN [--log FOLDER] [settings]", "Answer the Open Inference Protocol over HTTP."
    )
    kinds = "A run's folder, or a policy file. With none, the rule of --shadow answers alone."
    add_policy_flags(parser, kinds, is_optional=True)
    parser.add_argument(
        "--env", help="Take the spaces from this environment, or class. It is never stepped."
    )
    parser.add_env_args()
    parser.add_settings("settings", settings := settings_of(ServeOptions))
    learning = parser.add_argument_group("learning")
    learning.add_argument(
        "--learn", action="store_true", help="Train on the outcomes as they come, and save to RUN."
    )
    learning.add_argument("--algorithm", metavar="NAME", help="For a new run; chosen if unset.")
    learning.add_argument("--steps", metavar="N", help="Outcomes to learn from, in all. [100000]")
    learning.add_argument("--config", metavar="FILE", help="Any other settings of `train`.")
    learning.add_argument(
        "--out", metavar="FOLDER", help="Where to go on from a run that `train` made. [RUN-online]"
    )
    learning.add_argument(
        "--background", action="store_true", help="Let no request wait for an update."
    )
    parser.add_trust()
    given = parser.read(words)
    if "path" in given and "shadow" not in given and names_a_script(given["path"]):
        given["shadow"] = given.pop("path")
    options = ServeOptions(**{name: given.pop(name) for name in settings.keys() & given.keys()})
    if not all(map(importlib.util.find_spec, LIBRARIES)):
        raise missing_extra("Serving", "serve")
    # Imported only now, since they need an extra.
    from rollick.serving.choosers import Chooser
    from rollick.serving.learning import LearningChooser
    from rollick.serving.running import serve
    from rollick.serving.signature import Signature
    from rollick.serving.swapping import Swapper

    env, arguments = given.pop("env", None), given.pop("env_args", None)
    if arguments and not env:
        raise Refused("--env-args are for an --env. Give one, or neither.")
    declared = Signature.declared_by(env, arguments) if env else None
    if given.pop("learn", False):
        _check_learning(given, options)
        path = Path(given.pop("path"))
        given |= {} if options.seed is None else {"seed": options.seed}
        serve(functools.partial(LearningChooser, path, declared, given), None, options)
    elif name := next((x for x in LEARNING_FLAGS if x in given), None):
        raise Refused(f"{flag(name)} is for --learn. Give that too, or leave it out.")
    elif "path" in given:
        path = Path(given["path"])
        swapper = Swapper(path, lambda: load_policy(dict(given), is_judged=False), declared)
        serve(swapper.load, swapper, options)
    elif name := next((x for x in POLICY_FLAGS if x in given), None):
        raise Refused(f"{flag(name)} is for a trained policy, and there is none. Leave it out.")
    elif options.shadow and declared:
        serve(functools.partial(Chooser, declared, {}), None, options)
    else:
        raise Refused(
            "Give a run to serve. Or, with no policy yet, give a rule and the spaces that it acts "
            "in: rollick serve --shadow rules.py:rule --env ENV --log decisions."
        )


def _check_learning(given: Flags, options: ServeOptions) -> None:
    if options.explore or options.shadow:
        raise Refused(
            "A learner takes its own actions, and explores by itself, so --learn goes with neither "
            "--explore nor --shadow. To learn from a rule, log it, and give train that as --data."
        )
    if name := next((x for x in ("last", "best", "agent") if x in given), None):
        raise Refused(f"--learn goes on from a whole run or a policy file. Leave out --{name}.")
    if "path" not in given:
        raise Refused("Give a folder for the run, as in: rollick serve runs/a --learn --env ENV.")
