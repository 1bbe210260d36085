"""Add cuwheel's command to a distribution, and mix its changes into the existing ones."""

from setuptools import Distribution
from setuptools.command.bdist_wheel import bdist_wheel

from cuwheel._setuptools.in_place import BuildInPlace
from cuwheel._setuptools.large_files import LargeFiles
from cuwheel._setuptools.package_files import PackageFiles
from cuwheel._setuptools.sdist import Sdist
from cuwheel._setuptools.session import Session


def add_commands(distribution: Distribution, session: Session) -> None:
    """Install cuwheel's commands and default options in a distribution."""

    def extend(name: str, *mixins: type, **attributes: object) -> None:
        bases = (*mixins, distribution.get_command_class(name))
        distribution.cmdclass[name] = type(name, bases, {"session": session, **attributes})

    def default(command: str, option: str, value: object) -> None:
        distribution.get_option_dict(command).setdefault(option, ("cuwheel", str(value)))

    modules = session.project.modules
    if session.project.compiled:
        distribution.ext_modules = distribution.ext_modules or []
        distribution.has_ext_modules = lambda: True  # type: ignore[method-assign]
    # setuptools must know these names for top_level.txt, and for an editable install to find them.
    if top_level := [module.name for module in modules if not module.package]:
        distribution.py_modules = list(
            dict.fromkeys([*(distribution.py_modules or ()), *top_level])
        )
    distribution.cmdclass["build_cuwheel"] = BuildInPlace
    extend("build_cuwheel")
    earlier = distribution.get_command_class("build").sub_commands
    extend("build", sub_commands=[*earlier, ("build_cuwheel", None)])
    extend("build_py", PackageFiles)
    extend("sdist", Sdist)
    theirs: type = distribution.get_command_class("bdist_wheel")
    if issubclass(theirs, bdist_wheel):
        bases = (LargeFiles,) if theirs is bdist_wheel else (theirs, LargeFiles)
        distribution.cmdclass["bdist_wheel"] = type("bdist_wheel", bases, {"session": session})

    # In fresh folders, nothing from an earlier build can get into an archive, and the tree
    # may be read-only.
    default("build", "build_base", session.scratch / "build")
    default("egg_info", "egg_base", session.scratch)
    default("build_ext", "force", 1)  # Nor can a file that Cython left in the tree.
    if any(module.name == module.package for module in modules):
        default("editable_wheel", "mode", "compat")  # Its import hook only finds __init__.py.
    if limited := session.configuration.settings().limited_api:
        default("bdist_wheel", "py_limited_api", "cp{}{}".format(*limited))
