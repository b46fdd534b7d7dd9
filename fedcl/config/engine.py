"""Where a simulation runs. It is no part of the study, so a run can resume anywhere."""

from dataclasses import dataclass

from fedcl.errors import ConfigError, suggestion

MAX_WORKERS = 256


@dataclass(frozen=True)
class Ray:
    address: str | None = None
    """Of a running cluster. Without one, a private Ray starts on this machine."""
    workers: int | None = None
    """On each machine. By default one for each GPU, or else one that has all the cores."""

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise ConfigError(f"workers: expected 1 to {MAX_WORKERS}, not {self.workers}")


Engine = str | Ray


def choose_engine(engine: Engine, address: str | None = None, workers: int | None = None) -> Engine:
    """A `Ray`, or "inline"."""
    if isinstance(engine, Ray):
        return engine
    if engine == "ray":
        return Ray(address, workers)
    if engine != "inline":
        raise ConfigError(f"unknown engine {engine!r}; {suggestion(engine, ['ray', 'inline'])}")
    if address or workers:
        raise ConfigError("--ray-address and --workers need --engine ray")
    return engine
