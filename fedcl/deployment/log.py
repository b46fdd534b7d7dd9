"""The lines that a server or site prints while it runs."""

import logging
import threading

_PLAINLY = {
    "CERTIFICATE_VERIFY_FAILED": "This is not the server that the kit is for, or a proxy inspects "
    "the traffic. Compare the coordinator's fingerprint, which `fedcl site key` shows",
    "has not admitted this key": "The coordinator has not admitted this key, or has revoked it",
    "401 Unauthorized": "The server has restarted, withdrawn its request or revoked this key. "
    "If this repeats at once, check that this machine's clock is right",
}


def start_logging() -> None:
    """Call after Flower is imported, as that sets up its logger."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(_in_plain_words)
    for name, level in ("fedcl", logging.INFO), ("flwr", logging.WARNING):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)
    threading.excepthook = lambda failure: logging.getLogger("flwr").error("%s", failure.exc_value)


def _in_plain_words(record: logging.LogRecord) -> bool:
    for sign, words in _PLAINLY.items():
        if record.name == "flwr" and sign in record.getMessage():
            record.msg, record.args = words, ()
    return True
