"""The build hook that compiles the common kernels into a wheel, as `fastknn/compiled`."""

import os
import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # The first edit would make the kernels stale.
            return
        self._cache = tempfile.TemporaryDirectory()  # It goes when the build does.
        # The builder's own settings, such as bounds checks, must not get into the wheel.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("NUMBA_", "FASTKNN_", "PYTHONSAFEPATH"))
        }
        subprocess.run(
            [sys.executable, "-m", "fastknn.precompile", "--all-levels"],
            cwd=self.root,
            env=environment | {"NUMBA_CACHE_DIR": self._cache.name},
            check=True,
        )
        build_data["force_include"][os.path.join(self._cache.name, "fastknn")] = "fastknn/compiled"
        build_data.update(pure_python=False, infer_tag=True)
