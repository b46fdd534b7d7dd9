import numpy as np
import pytest
from helpers import run, write_sites

from fedcl.config.site import SiteConfig
from fedcl.federation import protocol
from fedcl.federation.gate import Outgoing, through_gate
from fedcl.federation.site import Site
from fedcl.parcel import Parcel
from fedcl.simulation import nodes

TRAINED = protocol.Trained(history=(), labels=())


@pytest.mark.parametrize(
    ("reply", "arrays", "code"),
    [
        (TRAINED, {"weights": {"w": np.zeros(2)}}, None),
        (TRAINED, {"images": {"w": np.zeros(2)}}, "refused-at-gate"),
        (TRAINED, {"weights": {"patient-7": np.zeros(2)}}, "refused-at-gate"),
        (TRAINED, {"weights": {"w": np.zeros(3)}}, "refused-at-gate"),
        (TRAINED, {"weights": {"w": np.array([0, np.nan])}}, "diverged"),
        (protocol.Evaluated(scores=()), {"weights": {"w": np.zeros(2)}}, "refused-at-gate"),
        (protocol.Identify(), {}, "refused-at-gate"),
    ],
)
def test_only_known_replies_and_model_shaped_arrays_leave(reply, arrays, code):
    kept = []
    left = Parcel.from_bytes(
        through_gate(lambda: Outgoing(reply, arrays, {"w": (2,)}), kept.append)
    )
    assert left.meta.get("code") == code
    assert bool(left.arrays) == (code is None) == (not kept)


def test_an_error_leaves_as_a_code_even_if_the_log_cannot_be_written():
    def fail(*_):
        raise OSError("patient-7.dcm")

    assert Parcel.from_bytes(through_gate(fail, fail)).meta == {
        "reply": "failure",
        "code": "storage",
    }


def test_a_strategy_cannot_pass_images_on(tmp_path):
    with pytest.raises(protocol.SiteFailedError, match=r"site 'a' .*refused-at-gate"):
        run(tmp_path / "out", write_sites(tmp_path), ["smuggle"])


def test_a_hospital_refuses_pooled_training_and_nonsense(tmp_path, monkeypatch):
    sites = write_sites(tmp_path)
    hospital = Site("b", [SiteConfig(**sites[1])], tmp_path / "state")
    opened = nodes.Node.open
    monkeypatch.setattr(
        nodes.Node, "open", lambda node: hospital if node.name == protocol.POOL else opened(node)
    )
    with pytest.raises(protocol.SiteFailedError, match=r"\[privileged\]"):
        run(tmp_path / "out", sites, ["jt-20"])
    assert Parcel.from_bytes(hospital.handle(b"nonsense")).meta["code"] == "bad-request"
