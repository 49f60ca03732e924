"""What the commands do. Only this layer knows Hydra."""
