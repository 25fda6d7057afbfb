"""What the commands share: a run's folder, its inputs, and the driver that places targets."""
