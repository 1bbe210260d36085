"""Which GPUs a build's code runs on. Compute capability 7.5 is written as 75."""


def release(version: int) -> str:
    """13.1 for 13010."""
    return f"{version // 1000}.{version % 1000 // 10}"


def is_jetson(gpu: int) -> bool:
    return gpu in (53, 62, 72, 87, 101, 110)


def number_of(arch: str) -> int:
    """90 for sm_90a."""
    return int(arch.partition("_")[2].rstrip("af"))


def covers(arch: str, gpu: int) -> bool:
    """Whether code for an arch such as sm_90a or compute_120 is meant for a GPU."""
    number = number_of(arch)
    in_family = number // 10 == gpu // 10 and number <= gpu
    if arch.endswith("a"):
        return number == gpu
    if arch.startswith("compute_"):
        return in_family if arch.endswith("f") else number <= gpu
    # Machine code runs on the later minors of its major, but not on a Jetson's.
    return number == gpu if is_jetson(gpu) else in_family


def obstacle(code: tuple[int, list[str], int], gpu: int, driver: int) -> str:
    """Why a build cannot run on a GPU, as the end of a sentence; empty if it can.

    `code` is its toolkit's oldest GPU, its archs if they are known, and its PTX's CUDA version.
    """
    oldest, archs, ptx_version = code
    if archs:
        oldest = min(number_of(arch) for arch in archs)
    fitting = [arch for arch in archs if covers(arch, gpu)]
    if is_jetson(gpu) and ptx_version < 13000:
        # Before CUDA 13, Jetson had its own toolkit. Only machine code shows that a build used it.
        fitting = [arch for arch in fitting if arch.startswith("sm_")]
    if gpu < oldest:
        return f"needs {oldest / 10}"
    if archs and not fitting:
        return "has no code for it"
    # Machine code runs on every driver of its major. PTX needs one as new as its toolkit.
    if fitting and driver < ptx_version and not any(arch.startswith("sm_") for arch in fitting):
        return (
            f"has only PTX for it, of CUDA {release(ptx_version)}, which a driver for "
            f"CUDA {release(driver)} cannot compile"
        )
    return ""


def worse_builds(
    codes: dict[int, tuple[int, list[str], int]], gpus: list[int], driver: int
) -> dict[int, str]:
    """The builds that run on fewer of the GPUs than another does, each with the reason."""
    oldest_gpus = {major: oldest for major, (oldest, _, _) in codes.items()}
    with_code = {}
    supported = {}
    scores = {}
    for major, code in codes.items():
        with_code[major] = [gpu for gpu in gpus if not obstacle(code, gpu, driver)]
        # Without code of its own for a GPU, a build may still use it through NVIDIA's libraries.
        supported[major] = [gpu for gpu in gpus if gpu >= oldest_gpus[major]]
        scores[major] = (len(with_code[major]), len(supported[major]))
    best = max(codes, key=lambda major: (scores[major], major))
    worse = {}
    for major, code in codes.items():
        if scores[major] == scores[best]:
            continue
        if len(with_code[major]) < len(with_code[best]):
            gpu = min(set(with_code[best]) - set(with_code[major]))
            fault = obstacle(code, gpu, driver)
        else:
            gpu = min(set(supported[best]) - set(supported[major]))
            fault = f"needs {oldest_gpus[major] / 10}"
        worse[major] = (
            f"a GPU has compute capability {gpu / 10}, and the CUDA {major} build {fault}"
        )
    return worse
