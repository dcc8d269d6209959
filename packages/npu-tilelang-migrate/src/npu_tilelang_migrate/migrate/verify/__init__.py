"""`--verify`: runs the original and the port on the same inputs."""
