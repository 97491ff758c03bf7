"""The XML file that tells a TORCS without graphics which race to run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree


def write(path: Path, track: str, car: int, opponents: Sequence[str]) -> None:
    category, name = track.split("/")
    # The game's robots count their cars from 1, and scr_server from 0.
    drivers = [(robot, 1 + opponents[:place].count(robot)) for place, robot in enumerate(opponents)]
    drivers.append(("scr_server", car))
    grid = {"rows": 1, "distance to start": 25, "distance between columns": 20}
    race = {"type": "race", "laps": 1000, "starting order": "drivers list", "restart": "yes"}
    sections = {
        "Header": {"name": "Quick Race"},
        "Tracks": {"maximum number": 1, "1": {"name": name, "category": category}},
        "Races": {"1": {"name": "Quick Race"}},
        "Quick Race": race | {"Starting Grid": grid | {"initial height": 0.2}},
        "Drivers": {
            "maximum number": 40,
            **{str(n): {"module": x, "idx": index} for n, (x, index) in enumerate(drivers, 1)},
        },
    }
    root = ElementTree.Element("params", name="Quick Race")
    _add(root, sections)
    ElementTree.ElementTree(root).write(path, "UTF-8", xml_declaration=True)


def _add(parent: ElementTree.Element, contents: Mapping[str, object]) -> None:
    for name, value in contents.items():
        if isinstance(value, dict):
            _add(ElementTree.SubElement(parent, "section", name=name), value)
        else:
            kind = "attstr" if isinstance(value, str) else "attnum"
            ElementTree.SubElement(parent, kind, name=name, val=str(value))
