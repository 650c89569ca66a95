"""The configuration in force."""

from corral.config.values import Configuration


class Settings:
    def __init__(self) -> None:
        self.version = 0
        """Changes whenever any queue's limits may have."""
        self.set(Configuration())

    def set(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.options = configuration.options
        self.partition = configuration.partition
        self.version += 1
