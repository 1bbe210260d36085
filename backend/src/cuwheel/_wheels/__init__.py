"""The wing that builds, merges and checks wheels."""
