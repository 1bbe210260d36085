"""Import a target that was built at run time, from a folder that lasts as long as the process."""

import atexit
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from types import ModuleType

from cuwheel._kernels.core import Stage, Target

_lock = threading.Lock()


def import_built(target: Target, stage: Stage) -> ModuleType:
    """Import a built target's files as one flat package, named after their contents.

    So the same code gives the same module, and edited code a new one beside the old.
    """
    files = {}
    digest = hashlib.sha256()
    for file, output in sorted(target.files.items()):
        content = Path(stage.path(output)).read_bytes()
        files[os.path.basename(file)] = content
        digest.update(hashlib.sha256(content).digest())
    name = f"cuwheel_kernels_{digest.hexdigest()[:20]}"
    with _lock:
        if name in sys.modules:
            return sys.modules[name]
        return _import(name, files)


def _import(name: str, files: dict[str, bytes]) -> ModuleType:
    folder = tempfile.mkdtemp(prefix="cuwheel-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file, content in files.items():
        Path(folder, file).write_bytes(content)
    spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
