"""The registry, and what an op is registered with: oracles, tolerances, laws and test inputs."""
