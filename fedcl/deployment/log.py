"""The lines that a server or site prints while it runs."""

import logging


def start_logging() -> None:
    """Call after Flower is imported, as that sets up its logger."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name, level in ("fedcl", logging.INFO), ("flwr", logging.WARNING):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)
