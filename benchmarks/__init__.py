"""Speed and long learning runs. See docs/performance.md."""
