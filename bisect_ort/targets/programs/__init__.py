"""Runtimes that are programs: one run of the program for each set of inputs."""
