"""Put the sources where the name says, and get a correct CUDA wheel."""

__version__ = "0.1.0"
