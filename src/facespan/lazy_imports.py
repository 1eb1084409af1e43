"""Module-level `__getattr__` functions (PEP 562) that defer an import to the first access.

Start-up time is dominated by imports, so a package uses one for the modules that the identification
of photos does not need. The same names are imported under `TYPE_CHECKING` for static analysis.
"""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module


def create_member_loader(
    package: str, modules_by_name: Mapping[str, str]
) -> Callable[[str], object]:
    """Create a `__getattr__` that returns members of other modules."""

    def load_member(name: str) -> object:
        if name not in modules_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules_by_name[name]), name)

    return load_member


def create_submodule_loader(package: str, names: Collection[str]) -> Callable[[str], object]:
    """Create a `__getattr__` that returns submodules of a package."""

    def load_submodule(name: str) -> object:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return import_module(f"{package}.{name}")

    return load_submodule
