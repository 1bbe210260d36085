"""The files of the source project, in the layout that the kernel builder takes."""

import json
from collections.abc import Sequence
from string import Template

from cuwheel._kernels.core import Archs
from cuwheel._kernels.hub.copies import Copies
from cuwheel._kernels.hub.names import Identity
from cuwheel._kernels.hub.python_package import package_files
from cuwheel._kernels.hub.schema import STABLE_ABI, Registration

VERSION = 1
_EDITION = 6

_FLAKE = Template("""\
{
  description = "The $name kernel";

  inputs.kernel-builder.url = "github:huggingface/kernels";

  outputs = inputs: inputs.kernel-builder.lib.genKernelFlakeOutputs {
    self = inputs.self;
    path = ./.;
  };
}
""")
_CARD = Template("""\
---
library_name: kernels
license: $license
---

# $name

CUDA operators for PyTorch.

```python
from kernels import get_kernel

kernel = get_kernel("$repo_id", version=$version, trust_remote_code=True)
```

`kernel` has these functions. Each writes to the tensors that are marked with `!`.

$schemas
""")


def project_files(
    identity: Identity,
    binding: Registration,
    copies: Copies,
    archs: Archs | None,
    nvcc_flags: Sequence[str],
    python: str,
) -> dict[str, bytes]:
    """Return the content of every file of the project, by its path."""
    package = package_files(binding, python)
    texts = {
        "build.toml": _build_toml(identity, binding, copies, archs, nvcc_flags),
        "flake.nix": _FLAKE.substitute(name=identity.name),
        "CARD.md": _CARD.substitute(
            identity._asdict(),
            license=json.dumps(identity.license.lower()),
            version=VERSION,
            schemas="\n".join(f"- `{operator.schema}`" for operator in binding.operators),
        ),
    }
    for name, text in package.items():
        texts[f"torch-ext/{identity.package}/{name}"] = text
    for name, text in binding.files.items():
        texts[f"torch-ext/{name}"] = text
    return {name: text.encode() for name, text in texts.items()} | copies.files


def capabilities(archs: Archs) -> list[str]:
    """Return the archs as PyTorch spells them: ``9.0a``, ``12.0+PTX``."""
    spelled = []
    for code in dict.fromkeys((*archs.machine, *archs.ptx)):
        last_digit = len(code.rstrip("af")) - 1
        ptx = "+PTX" if code in archs.ptx else ""
        spelled.append(f"{code[:last_digit]}.{code[last_digit:]}{ptx}")
    return spelled


def _build_toml(
    identity: Identity,
    binding: Registration,
    copies: Copies,
    archs: Archs | None,
    nvcc_flags: Sequence[str],
) -> str:
    """Return the builder's ``build.toml``, without empty values and tables."""
    tables: dict[str, dict[str, object]] = {
        "general": {
            "name": identity.name,
            "version": VERSION,
            "edition": _EDITION,
            "license": identity.license,
            "backends": ["cuda"],
        },
        "general.hub": {"repo-id": identity.repo_id},
        "torch": {"src": [f"torch-ext/{name}" for name in binding.files]},
        "torch.stable-abi": {"cuda": "{}.{}".format(*STABLE_ABI)} if binding.stable_abi else {},
        f"kernel.{identity.package}": {
            "language": "cpp-cuda",
            "depends": ["torch"],
            "src": list(copies.files),
            "include": copies.include_dirs,
            "cuda-capabilities": capabilities(archs) if archs else [],
            "cuda-flags": list(nvcc_flags),
        },
    }
    blocks = []
    for name, table in tables.items():
        # JSON's strings, numbers and lists of them are TOML's too.
        lines = []
        for key, value in table.items():
            if value:
                lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}\n")
        if lines:
            blocks.append(f"[{name}]\n{''.join(lines)}")
    return "\n".join(blocks)
