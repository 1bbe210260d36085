"""Run steps in parallel and cache them by content. It knows no compiler."""
