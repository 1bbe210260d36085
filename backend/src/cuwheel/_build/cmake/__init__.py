"""Build a project's CMake cores with cuwheel's tools, and take in what they install."""
