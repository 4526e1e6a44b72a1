"""Track balls over time: data association, Kalman filtering and target selection."""
