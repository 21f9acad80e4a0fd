"""MkDocs hooks that list API entries under the names that users type.

`::: nj.rules.BCM` documents `neoljax.rules.BCM` under the heading `nj.rules.BCM`. A full path, such
as `::: neoljax.lifetime.spec.Outcome`, is listed under its last component. `api_options` in a
page's front matter gives default mkdocstrings options to the entries of that page.
"""

import json
import re
import sys
from pathlib import Path

import yaml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.pages import Page

_ENTRY = re.compile(r"^::: (\S+)((?:\n {4}.*)*)", re.MULTILINE)
_QUALIFIED_HEADING = re.compile(
    r'(class="doc doc-object-name[^"]*">)neoljax\.(?:\w+\.)*(\w+\.\w+<)'
)


def on_startup(**_: object) -> None:
    """Make the griffe extension import this checkout, and not an installed neoljax."""
    sys.path.insert(0, str(Path(__file__).parent.parent))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Expand each entry to the import path and options that mkdocstrings expects."""

    def expand_entry(match: re.Match) -> str:
        name, is_exported = match[1], match[1].startswith("nj.")
        heading = name if is_exported else name.rpartition(".")[2]
        options = {"heading": heading, "toc_label": heading, **page.meta.get("api_options", {})}
        options |= (yaml.safe_load(match[2]) or {}).get("options", {})
        if (members := options.get("members")) is not None:  # or all inherited ones are shown too
            options["inherited_members"] = members
        path = "neoljax" + name.removeprefix("nj") if is_exported else name
        return f"::: {path}\n    options: {json.dumps(options)}"

    return _ENTRY.sub(expand_entry, markdown)


def on_page_content(html: str, **_: object) -> str:
    """Shorten the heading of each member from its full path to `Class.member`."""
    return _QUALIFIED_HEADING.sub(r"\1\2", html)


def on_post_build(config: MkDocsConfig) -> None:
    """Tag each API entry in the search index, so that `evolve` also finds `nj.evolve`."""
    path = Path(config.site_dir, "search", "search_index.json")
    index = json.loads(path.read_text(encoding="utf-8"))
    for section in index["docs"]:
        name = section["location"].rpartition(".")[2]
        # A member such as `Run.error` would outrank the guides in a search for a common word.
        is_member = re.match(r"[A-Z]\w*\.", section["title"])
        if "#neoljax." in section["location"] and ("_" in name or not is_member):
            section["tags"] = [name]
    path.write_text(json.dumps(index, separators=(",", ":")), encoding="utf-8")
