"""A hash of our own code, by which caches tell whether it has changed."""

import functools
import hashlib
import os
import pkgutil
from types import CodeType
from typing import Any

import fastknn


@functools.cache
def code_stamp(package: str) -> str:
    """A hash of the modules of one of our packages, such as "search", and of those inside it.

    They are read through their loaders: a zip import or a frozen program has no files to list.
    """
    digest = hashlib.sha256()
    folder = os.path.join(fastknn.__path__[0], *package.split("."))
    for module in sorted(pkgutil.iter_modules([folder]), key=lambda module: module.name):
        name = f"{package}.{module.name}"
        code = code_stamp(name).encode() if module.ispkg else _code_of(f"fastknn.{name}", module)
        digest.update(name.encode() + code)
    return digest.hexdigest()


def _code_of(name: str, module: Any) -> bytes:
    loader = module.module_finder.find_spec(name).loader
    source = loader.get_source(name)
    return (_spelled_out(loader.get_code(name)) if source is None else source).encode()


def _spelled_out(constant: Any) -> str:
    """Compiled code as text that is the same in each process, which `marshal`'s bytes are not."""
    if isinstance(constant, CodeType):
        parts = constant.co_code, constant.co_names, constant.co_exceptiontable
        return repr(parts) + "".join(map(_spelled_out, constant.co_consts))
    return repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
