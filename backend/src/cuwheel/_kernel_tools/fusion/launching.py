"""What a fused module holds beyond a kernel module's files."""

from pathlib import Path

from cuwheel._core.planner.module_plan import ModulePlan
from cuwheel._core.planner.workspace import Workspace

_HERE = Path(__file__).parent
EXTRA_C = (_HERE / "launcher" / "fused.c",)


def with_fused_runtime(
    workspace: Workspace, plan: ModulePlan, folder: str, init: str
) -> ModulePlan:
    """``init`` is the text of the folder's ``__init__.py``."""
    texts = {
        name: (_HERE / "runtime" / name).read_bytes() for name in ("_fused.py", "_libraries.py")
    }
    files = {
        f"{folder}/{name}": workspace.stage.write(f"fused/{folder}/{name}", content)
        for name, content in {**texts, "__init__.py": init.encode()}.items()
    }
    return ModulePlan(plan.steps, {**plan.files, **files})
