"""What both wings stand on: settings, toolchains, the planner and the engine."""
