"""Parameter sweeps: every variant of a grid is simulated, and each fold selects one."""
