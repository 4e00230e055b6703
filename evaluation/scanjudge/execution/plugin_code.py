"""A plug-in's code as a value that travels with each job, so that every worker runs the bytes that were hashed."""

import ast
import hashlib
import linecache
import sys
import threading
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from scanjudge.core.errors import ChallengeError, blame_plugin

ENTRY_POINT_GROUP = "scanjudge"
_loading = threading.RLock()  # a Dask worker unpickles jobs in several threads


@dataclass(frozen=True)
class Plugin:
    """`installed_as` is the module of an entry point. Without it, the plug-in is one file with this `source`."""

    name: str
    source: bytes = field(repr=False)
    installed_as: str = ""
    release: str = ""

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update(fields)
        self.module()

    @cached_property
    def sha256(self) -> str:
        """Line ends do not count, as Git changes them on some systems."""
        return hashlib.sha256(self.release.encode() + self.source.replace(b"\r\n", b"\n")).hexdigest()

    def module(self) -> ModuleType:
        with _loading, blame_plugin(self.name, "loading the plug-in"):
            if self.installed_as:
                return import_module(self.installed_as)
            # Named after its content, so that an edited file is never mistaken for the one loaded before.
            name = f"scanjudge_plugin_{self.sha256[:16]}"
            if name not in sys.modules:
                module = sys.modules[name] = ModuleType(name)
                module.__file__ = f"{name}/{self.name}"
                # Tracebacks and `inspect` look for the source here, as no such file exists.
                lines = decode_source(self.source).splitlines(keepends=True)
                linecache.cache[module.__file__] = (len(self.source), None, lines, module.__file__)
                try:
                    exec(compile(self.source, module.__file__, "exec", dont_inherit=True), vars(module))
                except BaseException:
                    del sys.modules[name]
                    raise
            return sys.modules[name]

    def packages(self) -> list[str]:
        """The file's `PACKAGES`. It is read, not run: the file may import those very packages."""
        packages: object = []
        with blame_plugin(self.name, "reading the plug-in's PACKAGES"):
            for node in ast.parse(self.source, self.name).body:
                if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                    if "PACKAGES" in map(ast.unparse, targets):
                        packages = ast.literal_eval(node.value)
        if not isinstance(packages, list | tuple) or not all(isinstance(name, str) for name in packages):
            raise ChallengeError(f'{self.name}: PACKAGES should be a list such as ["scikit-learn==1.9.1"].')
        return list(packages)


def installed_plugins() -> list[Plugin]:
    """The modules in the entry-point group `scanjudge`."""
    return list(_installed(tuple(sys.path)))


@cache
def _installed(search_path: tuple[str, ...]) -> list[Plugin]:
    """Cached by the search path, since finding entry points reads every installed package's metadata."""
    from importlib.metadata import entry_points

    plugins = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        with blame_plugin(entry.name, "loading the plug-in"):
            source = Path(str(import_module(entry.module).__file__)).read_bytes()
        plugins.append(Plugin(entry.name, source, entry.module, entry.dist.version if entry.dist else ""))
    return plugins
