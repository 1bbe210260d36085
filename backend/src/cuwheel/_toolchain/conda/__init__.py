"""Packages from conda-forge, fetched the way that conda's own settings say."""
