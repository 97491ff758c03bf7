"""A MkDocs hook that makes a site of pages whose links are written for the repository."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[2]
OUTSIDE_PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}
# Code is matched too, so that what looks like a link inside it is left alone.
LINK = re.compile(
    r"^```.*?^```|`[^`\n]*`"
    r"|\[(?P<text>[^\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)]*)?\)"
    r'|src="docs/(?P<image>[^"]+)"',
    re.MULTILINE | re.DOTALL,
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    origins = {f"docs/{page.src_uri}": page for page in files.documentation_pages()}
    for origin, uri in OUTSIDE_PAGES.items():
        origins[origin] = File.generated(config, uri, content=(ROOT / origin).read_text("utf-8"))
        files.append(origins[origin])
    _complete(config.nav, [page.src_uri for page in origins.values()])
    sources: set[str] = set()
    for origin, page in origins.items():
        page.content_string = _relinked(page, origin, sources)
    for source in sorted(sources):
        uri, hidden = f"source/{source}.md", InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, uri, content=_listing(source), inclusion=hidden))
    return files


def _complete(nav: list[Any], pages: list[str]) -> None:
    sections = dict(_sections(nav))
    for page in sorted(set(pages) - _listed(nav)):
        sections.get(posixpath.dirname(page), sections["guides"]).append(page)


def _sections(nav: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    for entry in nav:
        for name, part in entry.items() if isinstance(entry, dict) else ():
            if isinstance(part, list):
                yield name.lower(), part
                yield from _sections(part)


def _listed(nav: Any) -> set[str]:
    if isinstance(nav, str):
        return {nav}
    return set().union(*map(_listed, nav.values() if isinstance(nav, dict) else nav))


def _relinked(page: File, origin: str, sources: set[str]) -> str:
    """Adds to `sources` each linked file that needs a page."""

    def relink(link: re.Match[str]) -> str:
        if link["image"]:
            return f'src="{link["image"]}"'
        if not link["path"]:
            return link[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(origin), link["path"]))
        if (ROOT / target).is_dir():
            return link["text"]
        if target.startswith("docs/"):
            uri = target.removeprefix("docs/")
        elif target in OUTSIDE_PAGES:
            uri = OUTSIDE_PAGES[target]
        else:
            sources.add(target)
            uri = f"source/{target}.md"
        path = posixpath.relpath(uri, posixpath.dirname(page.src_uri) or ".")
        return f"[{link['text']}]({path}{link['anchor'] or ''})"

    return LINK.sub(relink, page.content_string)


def _listing(source: str) -> str:
    path = ROOT / source
    code = f"`````{path.suffix[1:] or 'text'}\n{path.read_text('utf-8')}\n`````"
    return f"---\nsearch:\n  exclude: true\n---\n\n# {source}\n\n{code}\n"
