"""Make the engine that the settings describe. The engine itself knows no settings."""

from cuwheel._engine.engine import Engine
from cuwheel._engine.store import Store
from cuwheel._settings.model import Settings


def engine_for(settings: Settings) -> Engine:
    """Return an engine with the user's cache and number of jobs."""
    return Engine(Store(settings.cache_home, settings.cache_size, settings.cache), settings.jobs)
