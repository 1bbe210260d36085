"""Editable installs: put the binaries into the tree, and have an import rebuild them."""
