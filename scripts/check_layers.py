#!/usr/bin/env python3
"""Checks that each module imports only those before it, and that no files import each other.

Usage: check_layers.py [SRC]

It reads the `use` declarations and the paths that are written out in the code, and follows
re-exports to the file that defines each name. Comments and `#[cfg(test)]` modules do not count.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

Names = tuple[str, ...]

# For a module, the order of its submodules. Each may import only those before it.
LAYERS: dict[Names, list[str]] = {
    (): [
        "sync",
        "digest",
        "coalesce",
        "engine",
        "transport",
        "api",
        "object",
        "events",
        "lease",
        "pod",
        "status",
        "interop",
        "node",
        "writer",
        "supervisor",
        "testing",
    ],
    ("pod",): ["model", "kubelet", "desired", "sync", "registry", "handle"],
}

COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]* | r(\#+)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""", re.DOTALL | re.VERBOSE
)
TEST_MODULE = re.compile(r"^#\[cfg\((?:all\()?test\b.*\nmod \w+ \{\n(?:.*\n)*?\}", re.MULTILINE)
USE = re.compile(r"(\bpub(?:\([^)]*\))?\s+)?\buse\s+([^;<]+);")
INLINE_PATH = re.compile(r"\b[a-z_]+(?:::\w+)+")


@dataclass
class Module:
    file: Path
    # The paths that its own code uses.
    imports: list[Names] = field(default_factory=list)
    # Where each name that it imports or re-exports comes from.
    aliases: dict[str, Names] = field(default_factory=dict)


def expand(tree: str) -> Iterator[tuple[Names, str]]:
    """Each path in a `use` tree such as `a::{b, c::{d as e}}`, with the name that it gets."""
    prefixes: list[Names] = [()]
    path: Names = ()
    alias = None
    for token in re.findall(r"\bas\s+\w+|\w+|[{},*]", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = prefixes[-1] + (() if path == ("self",) else path)
                yield whole, alias or whole[-1]
            path, alias = (), None
            if token == "}":
                prefixes.pop()
        elif token.split()[0] == "as":
            alias = token.split()[1]
        else:
            path += (token,)


def read(file: Path) -> Module:
    code = COMMENT_OR_LITERAL.sub("", TEST_MODULE.sub("", file.read_text()))
    module = Module(file)
    own_code = USE.sub("", code)
    own_words = set(re.findall(r"\w+", re.sub(r"\bmod \w+;", "", own_code)))
    for is_public, tree in USE.findall(code):
        for path, name in expand(tree):
            module.aliases[name] = path
            # Merely to re-export a submodule's item is not to depend on it.
            if not is_public or path[0] in ("crate", "super") or name in own_words:
                module.imports.append(path)
    module.imports += [tuple(path.split("::")) for path in INLINE_PATH.findall(own_code)]
    return module


class Crate:
    def __init__(self, root: Path) -> None:
        self.modules: dict[Names, Module] = {}
        for file in sorted(root.rglob("*.rs")):
            names = file.relative_to(root).with_suffix("").parts
            if not any(name.endswith("tests") for name in names):
                self.modules[names[:-1] if names[-1] in ("lib", "mod") else names] = read(file)

    def definer(self, at: Names, path: Names) -> Names | None:
        """The module that defines what `path` names in the module `at`. None for another crate."""
        for step, name in enumerate(path):
            alias = self.modules[at].aliases.get(name)
            if name == "crate":
                at = ()
            elif name == "super":
                at = at[:-1]
            elif (*at, name) in self.modules:
                at = (*at, name)
            elif alias and alias[0] != name:
                return self.definer(at, alias + path[step + 1 :])
            elif name != "self":
                return None if step == 0 or alias else at
        return at

    def dependencies(self, name: Names) -> set[Names]:
        found = (self.definer(name, path) for path in self.modules[name].imports)
        return {each for each in found if each is not None and each != name}


def is_out_of_order(user: Names, used: Names) -> bool:
    for parent, order in LAYERS.items():
        depth = len(parent)
        if user[:depth] == used[:depth] == parent and min(len(user), len(used)) > depth:
            mine, theirs = user[depth], used[depth]
            if mine in order and theirs in order and order.index(theirs) > order.index(mine):
                return True
    return False


def complaints(crate: Crate) -> Iterator[str]:
    graph = {name: crate.dependencies(name) for name in crate.modules}
    for name, module in crate.modules.items():
        if len(name) == 1 and name[0] not in LAYERS[()]:
            yield f"{module.file} is in no layer"
        for used in sorted(graph[name]):
            if is_out_of_order(name, used):
                yield f"{module.file} imports {crate.modules[used].file}, of a later layer"
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            circle: list[Names] = error.args[1][::-1]
            yield "in a circle: " + " -> ".join(str(crate.modules[name].file) for name in circle)
            graph[circle[0]].remove(circle[1])


if __name__ == "__main__":
    crate = Crate(Path(sys.argv[1] if len(sys.argv) > 1 else "src"))
    found = list(complaints(crate))
    print(*found, f"{len(crate.modules)} files, {len(found)} complaints", sep="\n")
    sys.exit(bool(found))
