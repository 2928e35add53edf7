"""Every way of using Rayflow, on shapes of work that nothing was tuned to."""
