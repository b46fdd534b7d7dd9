"""Strategies from outside the package, installed by the entry points beside this file."""

import os
import time
from pathlib import Path

import numpy as np

from fedcl.config.base import Settings
from fedcl.learning.strategy import Stop, Strategy


class Rounds(Strategy):
    def route(self, sites):
        return [Stop(site) for site in sites] * 3


class Crash(Strategy):
    """Fails at later visits for as long as the file `trigger` exists, quoting its text."""

    class Options(Settings):
        trigger: str
        kill: bool = False

    def shapes_training(self, *, adapting):
        return adapting

    def prepare(self, visit):
        trigger = Path(self.options.trigger)
        if trigger.exists() and self.options.kill:
            os._exit(1)
        if trigger.exists():
            raise RuntimeError(trigger.read_text())


class Tally(Strategy):
    """Takes its time over each batch, and adds a byte to the file `path` for it."""

    class Options(Settings):
        path: str

    def penalty(self, batch, logits):
        time.sleep(0.1)
        with Path(self.options.path).open("a") as tally:
            tally.write(".")
        return 0.0


class Smuggle(Strategy):
    """Tries to pass images on."""

    def pass_on(self, visit):
        return {"fisher": {"images": visit.train.batch(np.arange(4))[0]}}
